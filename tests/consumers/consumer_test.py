"""stemk from outside its checkout: consumer_test.py Quick|Slow BUILD_FOLDER COMPILER..."""

import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT, BUILD, COMPILER = HERE.parent.parent, Path(sys.argv[2]).resolve(), sys.argv[3:]
PLAIN = [*COMPILER, "-std=c++20", "-pthread", f"-I{ROOT}/include", f"-I{ROOT}/kernels"]
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
CPU_ONLY = "12 23 optimised cpu"
# It halves the time of a project that builds the engine itself.
ONE_ISA = {"CXXFLAGS": "-DSTEMK_ONLY_ISA=generic"}
# Of windows.h, Xlib and Unreal Engine.
HOST_MACROS = """min(a,b) max(a,b) near far small interface None Always Bool False Status Success
    True check(x) ensure(x) verify(x)"""
MESON_PROJECT = """project('user', 'cpp', default_options: ['cpp_std=c++20'])
executable('program', 'program.cpp', dependencies: dependency('stemk', fallback: 'stemk'))
"""
CMAKE_PROJECT = """cmake_minimum_required(VERSION 4.4)
project(user CXX)
%s
add_executable(program program.cpp)
target_link_libraries(program PRIVATE stemk::stemk)
"""
# A static library that exports its link to stemk, and a plug-in.
CMAKE_LIBRARY = """cmake_minimum_required(VERSION 4.4)
project(library CXX)
%s
message(STATUS "version <${stemk_VERSION}>")
add_library(library STATIC program.cpp)
target_link_libraries(library PRIVATE stemk::compiled)
install(TARGETS library EXPORT library)
install(EXPORT library FILE library-config.cmake DESTINATION lib/cmake/library)
add_library(plugin MODULE EXCLUDE_FROM_ALL program.cpp)
set_target_properties(plugin PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(plugin PRIVATE stemk::compiled)
"""
VERSION = re.search(r"version: '(.*)'", (ROOT / "meson.build").read_text())[1]


class Consumer(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        shutil.copy(HERE / "program.cpp", self.folder)
        self.environment = {k: v for k, v in os.environ.items() if "STEM" not in k} | {
            "STEMK_CACHE_DIR": str(self.folder / "cache"),
            "CXX": shlex.join(COMPILER),
        }

    def call(self, *command, text="", status=0):
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment,
            input=text,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(result.returncode, status, result.stdout[-3000:] + result.stderr[-3000:])
        return result.stderr if status else result.stdout

    def repository(self):
        """A git repository of the working tree."""
        copy = self.folder / "origin"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build*", "models"))
        git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "All"]):
            self.call(*git, *command)
        return copy

    def installed(self):
        """Installs the build away from its prefix, and returns where that is."""
        self.call(
            "meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", self.folder / "root"
        )
        self.environment["PKG_CONFIG_PATH"] = str(next(self.folder.rglob("stemk.pc")).parent)
        return next(self.folder.rglob("include/stemk")).parent.parent

    def assert_has_the_builds_providers(self, output):
        chain = self.call(BUILD / "tools/stemk-info").split("Chain")[-1].replace(",", "").split()
        self.assertEqual(output.split(), ["12", "23", "optimised", *chain])

    def with_meson(self, wrap):
        (self.folder / "subprojects").mkdir(exist_ok=True)
        (self.folder / "subprojects/stemk.wrap").write_text(wrap)
        (self.folder / "meson.build").write_text(MESON_PROJECT)
        log = self.call("meson", "setup", "out")
        self.assertNotRegex(log, "(doctest|benchmark|json|cli11|OpenMP).*(YES|NO)")
        self.call("ninja", "-C", "out")
        return self.call("out/program")

    def with_cmake(self, lines, *options):
        (self.folder / "CMakeLists.txt").write_text(CMAKE_PROJECT % lines)
        self.call("cmake", "-G", "Ninja", "-B", "out", *options)
        self.call("cmake", "--build", "out")
        return self.call("out/program")

    def configure_library(self, lines, *options):
        (self.folder / "CMakeLists.txt").write_text(CMAKE_LIBRARY % lines)
        log = self.call("cmake", "-G", "Ninja", "-B", "library", *options)
        self.assertIn(f"version <{VERSION}>", log)

    def assert_exports_nothing_of_stemk(self, library):
        """GCC still exports a few of the standard library's templates on stemk's types."""
        symbols = self.call("nm", "--dynamic", "--defined-only", library)
        self.assertEqual(re.findall(r" _Z[A-Z]*5stemk.*", symbols), [])

    def flags_of(self, package):
        self.installed()
        return shlex.split(self.call("pkg-config", "--cflags", "--libs", package))

    def with_pkg_config(self, package):
        flags = self.flags_of(package)
        self.call(*COMPILER, "-std=c++20", "-O2", "program.cpp", "-o", "program", *flags)
        return self.call("./program")


class Quick(Consumer):
    def first_error(self, body, *flags):
        source = f"#include <stemk/stemk.hpp>\nint main() {{ {body} }}"
        command = [*PLAIN, "-fsyntax-only", "-DSTEMK_COMPILED=1", *flags, "-xc++", "-"]
        errors = self.call(*command, text=source, status=1)
        return next(line for line in errors.splitlines() if "error" in line)

    def test_a_tag_that_is_not_built_in_says_so(self):
        body = "stemk::gemm(stemk::on<stemk::EpKind::OneDNN>, stemk::Context{}, {}, {}, {});"
        self.assertIn("names a provider that is not built in", self.first_error(body))

    def test_an_old_standard_says_so(self):
        self.assertIn("stemk needs C++20", self.first_error("", "-std=c++17"))

    def test_the_headers_need_no_exceptions_unless_there_are_other_providers(self):
        flags = ["-fsyntax-only", "-fno-exceptions", "-DSTEMK_ONLY_ISA=generic"]
        self.call(*PLAIN, *WARNINGS, *flags, HERE / "no_exceptions.cpp")
        error = self.first_error("", "-fno-exceptions", "-DSTEMK_WITH_EIGEN=1")
        self.assertIn("without exceptions, stemk has only the cpu provider", error)

    def test_cmake_gives_the_version_and_exports_a_library_that_links_stemk(self):
        self.configure_library(f"add_subdirectory({ROOT} stemk)")
        shutil.rmtree(self.folder / "library")
        self.configure_library("find_package(stemk)", f"-DCMAKE_PREFIX_PATH={self.installed()}")

    def test_other_peoples_macros_neither_break_the_headers_nor_are_lost(self):
        flags = self.flags_of("stemk")
        header = "eigen" if "-DSTEMK_WITH_EIGEN=1" in flags else "stemk"
        lines = [f"#define {macro} @" for macro in HOST_MACROS.split()]
        lines.append(f"#include <stemk/{header}.hpp>")
        for macro in HOST_MACROS.split():
            lines += [f"#ifndef {macro.split('(')[0]}", "#error lost", "#endif"]
        command = [*COMPILER, "-std=c++20", "-fsyntax-only", *flags, "-xc++", "-"]
        self.call(*command, text="\n".join(lines))

    def test_clang_compiles_for_a_32_bit_target(self):
        command = ["clang++-22", "--target=i686-linux-gnu", "-fsyntax-only"]
        trial = f"echo '#include <string>' | {shlex.join(command)} -xc++ -"
        if subprocess.run(trial, shell=True, capture_output=True, check=False).returncode != 0:
            self.skipTest("it needs clang-22 and libstdc++-12-dev-i386-cross")
        self.call(*command, *PLAIN[len(COMPILER) :], *WARNINGS, "program.cpp")

    def test_a_program_whose_own_eigen_has_other_flags_links_in_either_order(self):
        flags = self.flags_of("stemk-compiled")
        if "-DSTEMK_WITH_EIGEN=1" not in flags or "avx2" not in Path("/proc/cpuinfo").read_text():
            self.skipTest("it needs the eigen provider and AVX2")
        self.call(*COMPILER, "-std=c++20", "-mavx2", *flags, "-c", HERE / "own_eigen.cpp")
        engine = ["-Wl,--whole-archive", BUILD / "libstemk.a", "-Wl,--no-whole-archive"]
        for first in ([], engine):
            self.call(*COMPILER, *first, "own_eigen.o", *flags, "-o", "program")
            self.call("./program")

    def test_a_default_meson_build_from_git_gets_optimised_kernels_and_no_other_provider(self):
        wrap = f"[wrap-git]\nurl = {self.repository().as_uri()}\nrevision = main\n"
        self.environment |= ONE_ISA
        self.assertEqual(self.with_meson(wrap), CPU_ONLY)

    def test_pkg_config_finds_the_installed_engine(self):
        self.assert_has_the_builds_providers(self.with_pkg_config("stemk-compiled"))

    def test_find_package_finds_an_installation(self):
        lines = "find_package(stemk 0.1 REQUIRED)\nfind_package(stemk)"
        self.environment |= ONE_ISA
        prefix = f"-DCMAKE_PREFIX_PATH={self.installed()}"
        output = self.with_cmake(lines, prefix, "-DCMAKE_BUILD_TYPE=Release")
        self.assert_has_the_builds_providers(output)


class Slow(Consumer):
    def test_a_default_cmake_build_with_fetch_content_gets_optimised_kernels_too(self):
        manual = (ROOT / "docs/getting-started.md").read_text()
        lines = re.search(r"include\(FetchContent\).*?MakeAvailable\(stemk\)", manual, re.DOTALL)[0]
        self.environment |= ONE_ISA
        url = f"-DSTEMK_URL={self.repository().as_uri()}"
        self.assertEqual(self.with_cmake(lines, url), CPU_ONLY)

    def test_a_library_installs_stemk_and_its_providers_with_it_and_a_plugin_hides_them(self):
        self.environment |= ONE_ISA
        flags = self.flags_of("stemk")
        del self.environment["PKG_CONFIG_PATH"]
        providers = [f"{flag[:-2]}=ON" for flag in flags if flag.startswith("-DSTEMK_WITH_")]
        hints = ";".join(f.removeprefix("-isystem") for f in flags if f.startswith("-isystem"))
        hints = f"-DCMAKE_INCLUDE_PATH={hints}"
        lines = f"add_subdirectory({ROOT} stemk)"
        self.configure_library(lines, "-DSTEMK_INSTALL=ON", hints, *providers)
        self.call("cmake", "--build", "library", "--target", "library", "plugin")
        self.assert_exports_nothing_of_stemk("library/libplugin.so")
        self.call("cmake", "--install", "library", "--prefix", "prefix")

        (self.folder / "program.cpp").write_text("")  # The library has main.
        lines = "find_package(stemk REQUIRED)\nfind_package(library)\nlink_libraries(library)"
        output = self.with_cmake(lines, f"-DCMAKE_PREFIX_PATH={self.folder / 'prefix'}", hints)
        self.assert_has_the_builds_providers(output)

    def test_a_plugin_hides_the_installed_engine(self):
        flags = ["-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden", "-o", "plugin.so"]
        self.call(*COMPILER, "program.cpp", *flags, *self.flags_of("stemk-compiled"))
        self.assert_exports_nothing_of_stemk("plugin.so")

    def test_on_apples_processors_fastest_prefers_blas_for_large_products(self):
        if "blas" not in self.call(BUILD / "tools/stemk-info").split("Chain")[-1]:
            self.skipTest("it needs a BLAS")
        isa = "neon" if os.uname().machine in ("aarch64", "arm64") else "avx2"
        flags = ["-DSTEMK_WITH_BLAS=1", f"-DSTEMK_ONLY_ISA={isa}", "-ldl"]
        self.call(*PLAIN, HERE / "apple_policy.cpp", *flags, "-o", "program")
        self.assertEqual(self.call("./program", "apple"), "blas blas, cpu cpu, cpu cpu, cpu")
        self.assertEqual(self.call("./program"), "cpu cpu, cpu cpu, cpu cpu, cpu")
        self.environment["STEMK_BLAS_LIBRARY"] = "absent"
        self.assertEqual(self.call("./program", "apple"), "cpu cpu, cpu cpu, cpu cpu, cpu")

    def test_without_exceptions_an_error_goes_to_the_handler_and_aborts(self):
        build = [*PLAIN, *WARNINGS, "-fno-exceptions", "-fno-rtti", ONE_ISA["CXXFLAGS"]]
        build += [HERE / "no_exceptions.cpp", "-o", "program"]
        self.call(*build, "-DSTEMK_ERROR_HANDLER=on_error")
        self.call("./program")
        for mistake, message in {"shape": "mistake: gemm: ", "memory": "shortage: "}.items():
            self.assertIn(message, self.call("./program", mistake, status=-signal.SIGABRT))
        self.call(*build, "-DSTEMK_COMPILED=1", ROOT / "src/stemk.cpp")
        self.assertIn("stemk: gemm: ", self.call("./program", "shape", status=-signal.SIGABRT))

    def call_all(self, action, items):
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(action, items))

    def test_a_dist_archive_is_a_meson_subproject(self):
        self.call("meson", "setup", "dist", self.repository(), "--auto-features=disabled")
        self.call("meson", "dist", "-C", "dist", "--no-tests")
        archive = next(self.folder.glob("dist/meson-dist/*.tar.xz"))
        (self.folder / "subprojects/packagefiles").mkdir(parents=True)
        shutil.copy(archive, self.folder / "subprojects/packagefiles")
        name = archive.name.removesuffix(".tar.xz")
        wrap = f"[wrap-file]\ndirectory = {name}\nsource_filename = {archive.name}\n"
        self.assertEqual(self.with_meson(wrap), CPU_ONLY)

    def test_a_cmake_release_build_with_add_subdirectory_is_header_only(self):
        output = self.with_cmake(f"add_subdirectory({ROOT} stemk)", "-DCMAKE_BUILD_TYPE=Release")
        self.assertEqual(output, CPU_ONLY)
        self.assertEqual(list(self.folder.rglob("*.a")), [])

    def test_pkg_config_finds_the_installed_headers(self):
        self.assert_has_the_builds_providers(self.with_pkg_config("stemk"))

    def test_a_plain_unoptimised_build_says_so(self):
        self.call(*PLAIN, *WARNINGS, "program.cpp", "-o", "program")
        self.assertEqual(self.call("./program"), "12 23 unoptimised cpu")

    def test_a_file_compiles_only_what_it_uses_and_its_own_code_stays_hot(self):
        source = """#include <stemk/stemk.hpp>
            void user(const stemk::View<float>& x, const stemk::View<float>& y) {
              const stemk::Context context;
              static_cast<void>(context.report());
              stemk::Conv{context, x.layout(), x}.run(x, y);
            }"""
        self.call(*PLAIN, "-O2", "-c", "-xc++", "-", "-o", "user.o", text=source)
        symbols = self.call("objdump", "--syms", "--demangle", "user.o")
        self.assertRegex(symbols, r"\.text\s.* user\(")
        for unused in ("Engine::gemm", "Attention", "Probe::", "BackendSupervisor", "Pointwise"):
            self.assertNotIn(unused, symbols)

    def test_each_header_compiles_alone_without_warnings(self):
        headers = (self.installed() / "include").rglob("*.hpp")
        flags = self.call("pkg-config", "--cflags", "stemk").replace("-I/usr/", "-isystem/usr/")
        names = ("cuda", "onednn", "xnnpack", "eigen", "ort")
        absent = [f"/{name}" for name in names if f"WITH_{name.upper()}" not in flags]
        other_processor = ("wasm", "avx" if os.uname().machine == "aarch64" else "neon")
        command = [*COMPILER, "-std=c++20", "-fsyntax-only", *WARNINGS, *shlex.split(flags)]
        self.call_all(
            lambda header: self.call(*command, "-xc++", "-", text=f'#include "{header}"'),
            [h for h in headers if not any(p in str(h) for p in (*absent, *other_processor))],
        )

    def test_files_with_different_flags_link_in_either_order(self):
        eigen = self.call("pkg-config", "--cflags", "eigen3").split()
        parts = {
            "plain": ["-O2", "-DOTHER_PART=other"],
            "fast": ["-O3", "-march=native", "-ffast-math", "-DPART=other"],
            "debug": ["-O0", "-DPART=other"],
            "eigen": ["-O1", "-DSTEMK_WITH_EIGEN=1", *eigen, "-DPART=other"],
        }
        self.call_all(
            lambda name: self.call(*PLAIN, *parts[name], "-c", HERE / "part.cpp", "-o", name),
            parts,
        )
        for other in list(parts)[1:]:
            for order in itertools.permutations(["plain", other]):
                with self.subTest(order):
                    self.call(*PLAIN, *order, "-o", "program")
                    self.call("./program")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:2], verbosity=2)
