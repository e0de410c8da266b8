#include <doctest/doctest.h>

#include <map>
#include <stemk/kernels/platform/processor.hpp>
#include <stemk/kernels/platform/sysfs.hpp>
#include <stemk/kernels/platform/x86.hpp>
#include <string>
#include <vector>

namespace test {
namespace {

namespace cpu = stemk::cpu;
using std::to_string;
using stemk::Index;

/// In KiB, from the first level to the last.
std::string sizes(const cpu::Caches& caches) {
  return to_string(caches.first / 256) + " " + to_string(caches.second / 256) + " " +
         to_string(caches.last / 256);
}

std::string summary(const cpu::Processor& processor) {
  return std::string(processor.core.name) + ": " + sizes(processor.caches);
}

struct Cache {
  int kib;  ///< 0 if the system does not tell it.
  int threads = 1;
};

/// The files of /sys/devices/system/cpu.
struct Sysfs {
  /// Adds `count` threads, with their data caches from the first level on.
  Sysfs& add(int count, const std::string& midr, const std::vector<Cache>& caches) {
    for (int i = 0; i < count; ++i) {
      const std::string folder = "cpu" + to_string(threads + i);
      if (!midr.empty())
        files[folder + "/regs/identification/midr_el1"] = "0x00000000" + midr + "\n";
      int index = 0;
      const auto write = [&](int level, const char* type, const Cache& cache) {
        const std::string path = folder + "/cache/index" + to_string(index++);
        const int from = threads + i / cache.threads * cache.threads;
        files[path + "/level"] = to_string(level) + "\n";
        files[path + "/type"] = type;
        if (cache.kib > 0) files[path + "/size"] = to_string(cache.kib) + "K\n";
        files[path + "/shared_cpu_list"] =
            to_string(from) + (cache.threads > 1 ? "-" + to_string(from + cache.threads - 1) : "") +
            "\n";
      };
      int level = 0;
      for (const Cache& cache : caches) {
        ++level;
        write(level, level == 1 ? "Data\n" : "Unified\n", cache);
        if (level == 1) write(1, "Instruction\n", {16});
      }
    }
    threads += count;
    files["online"] = "0-" + to_string(threads - 1) + "\n";
    return *this;
  }

  std::string detect(cpu::Processor processor = {}) {
    const auto read = [&](const std::string& path) {
      ++reads;
      cpu::FileText text{};
      if (files.contains(path)) files[path].copy(text.data(), text.size() - 1);
      return text;
    };
    cpu::read_sysfs(read, processor);
    return summary(processor);
  }

  std::map<std::string, std::string> files;
  int threads = 0;
  int reads = 0;
};

constexpr std::uint32_t amd = 0x68747541;
constexpr std::uint32_t intel = 0x756e6547;

/// The answers of a core that has AVX2.
struct Cpuid {
  Cpuid(std::uint32_t vendor, std::uint32_t signature, const std::vector<Cache>& caches) {
    leaves[{0, 0}] = {0x10, vendor, 0, 0};
    leaves[{1, 0}] = {signature, 0, 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29, 0};
    leaves[{7, 0}] = {0, 1U << 5, 0, 0};
    leaves[{0x80000000, 0}] = {vendor == amd ? 0x80000028 : 0x80000008, 0, 0, 0};
    leaves[{0x80000001, 0}] = {0, 0, vendor == amd ? 1U << 22 : 0, 0};
    std::uint32_t index = 0;
    const auto write = [&](std::uint32_t level, std::uint32_t type, const Cache& cache) {
      // Sixteen ways of 64 bytes make a set of 1 KiB.
      leaves[{vendor == amd ? 0x8000001d : 4, index++}] = {
          type | level << 5 | static_cast<std::uint32_t>(cache.threads - 1) << 14, 15U << 22 | 63,
          static_cast<std::uint32_t>(cache.kib - 1), 0};
    };
    std::uint32_t level = 0;
    for (const Cache& cache : caches) {
      ++level;
      write(level, level == 1 ? 1 : 3, cache);
      if (level == 1) write(1, 2, {16});
    }
  }

  Cpuid& set(std::uint32_t leaf, std::size_t word, int bit, std::uint32_t subleaf = 0) {
    leaves[{leaf, subleaf}][word] |= 1U << bit;
    return *this;
  }
  Cpuid& with_avx512() { return set(7, 1, 8).set(7, 1, 16).set(7, 1, 30); }

  cpu::Processor detect(std::uint32_t state = 0xe7) {
    return cpu::x86_processor(
        [&](std::uint32_t leaf, std::uint32_t subleaf) { return leaves[{leaf, subleaf}]; },
        [&] { return state; });
  }

  std::map<std::pair<std::uint32_t, std::uint32_t>, cpu::CpuidResult> leaves;
};

TEST_CASE("each microarchitecture has its own row, whose levels are larger and slower in turn") {
  std::string names;
  for (int row = 0; row <= static_cast<int>(cpu::Core::Unknown); ++row) {
    const cpu::Microarchitecture core = cpu::microarchitecture(static_cast<cpu::Core>(row));
    names += std::string(core.name) + ";";
    CAPTURE(names);
    CHECK(std::min({core.fma_rate, core.fma_latency, core.store_rate, core.memory_bandwidth}) > 0);
    CHECK(core.load_rate * static_cast<double>(core.native_width) >= core.second_bandwidth);
    CHECK(core.second_bandwidth >= core.last_bandwidth);
    CHECK(core.last_bandwidth >= core.memory_bandwidth);
    CHECK(core.caches.first < core.caches.second);
    CHECK(core.caches.second < core.caches.last);
  }
  CHECK(names ==
        "Zen 3;Zen 4;Zen 5;Intel AVX2;Intel AVX-512;Neoverse N;Neoverse "
        "V;Apple;Cortex-A76;Cortex-A72;WebAssembly;unknown;");
}

TEST_CASE("an x86 core is known by its vendor, family and model") {
  using enum cpu::Core;
  CHECK(cpu::x86_core(amd, 0x00870f10, false) == Zen3);  // Zen 2
  CHECK(cpu::x86_core(amd, 0x00a00f11, false) == Zen3);  // Milan
  CHECK(cpu::x86_core(amd, 0x00a50f00, false) == Zen3);  // Cezanne
  CHECK(cpu::x86_core(amd, 0x00a10f11, true) == Zen4);   // Genoa
  CHECK(cpu::x86_core(amd, 0x00a60f12, false) == Zen4);  // Raphael, with AVX-512 hidden
  CHECK(cpu::x86_core(amd, 0x00b20f40, true) == Zen4);   // Strix Point
  CHECK(cpu::x86_core(amd, 0x00b00f21, true) == Zen5);   // Turin
  CHECK(cpu::x86_core(amd, 0x00c20f00, true) == Zen5);   // A later family
  CHECK(cpu::x86_core(intel, 0x000506e3, false) == IntelAvx2);
  CHECK(cpu::x86_core(intel, 0x000806f8, true) == IntelAvx512);
  CHECK(cpu::x86_core(0, 0, false) == IntelAvx2);
}

TEST_CASE("CPUID gives the instruction sets that the system saves") {
  Cpuid turin = Cpuid{amd, 0x00b00f21, {}}.with_avx512();
  CHECK(turin.detect(0x07).has_avx2);
  CHECK_FALSE(turin.detect(0x07).has_avx512);
  CHECK_FALSE(turin.detect(0x03).has_avx2);
  Cpuid xeon = Cpuid{intel, 0x000806f8, {}}.with_avx512();
  CHECK(xeon.detect().has_avx512);
  xeon.leaves[{0, 0}][0] = 3;
  CHECK_FALSE(xeon.detect().has_avx2);
}

TEST_CASE("CPUID tells which integer products a core has") {
  Cpuid zen{amd, 0x00870f10, {}};
  CHECK_FALSE(zen.set(7, 1, 23).detect().has_two_integer_multipliers);  // Zen 2
  CHECK(zen.set(7, 2, 9).detect().has_two_integer_multipliers);
  Cpuid core{intel, 0x000306c3, {}};
  CHECK_FALSE(core.detect().has_two_integer_multipliers);  // Haswell
  CHECK(core.set(7, 1, 23).detect().has_two_integer_multipliers);
  CHECK_FALSE(core.with_avx512().detect().has_dot_product);
  CHECK(core.set(7, 2, 11).detect().has_dot_product);
  CHECK_FALSE(core.detect(0x07).has_dot_product);
  CHECK_FALSE(core.detect().has_avx_vnni);
  CHECK(core.set(7, 0, 4, 1).detect().has_avx_vnni);
}

TEST_CASE("CPUID's second level is divided among cores, and not among their threads") {
  CHECK(summary(Cpuid{amd, 0x00b00f21, {{48, 2}, {1024, 2}, {32768, 16}}}.detect()) ==
        "Zen 5: 48 1024 32768");
  CHECK(summary(Cpuid{intel, 0x000506e3, {{32, 2}, {256, 2}, {8192, 16}}}.detect()) ==
        "Intel AVX2: 32 256 8192");
  // Four efficiency cores, which take eight thread numbers.
  CHECK(summary(Cpuid{intel, 0x000b06e0, {{32}, {2048, 8}, {6144, 128}}}.detect()) ==
        "Intel AVX2: 32 512 6144");
  CHECK(summary(Cpuid{intel, 0x000506e3, {}}.detect()) == "Intel AVX2: 32 512 12288");
}

TEST_CASE("a hybrid x86 processor is the same from each of its cores") {
  Sysfs alder_lake;
  alder_lake.add(16, "", {{48, 2}, {1280, 2}, {30720, 16}})
      .add(8, "", {{32}, {2048, 4}, {30720, 8}});
  for (Cpuid core : {Cpuid{intel, 0x00090672, {{48, 2}, {1280, 8}, {30720, 128}}},
                     Cpuid{intel, 0x00090672, {{32}, {2048, 8}, {30720, 128}}}}) {
    core.set(7, 3, 15);
    CHECK(summary(core.detect()) == "Intel AVX2: 32 512 12288");
    CHECK(alder_lake.detect(core.detect()) == "Intel AVX2: 32 512 30720");
  }
  Sysfs one_stacked_die;
  one_stacked_die.add(16, "", {{32, 2}, {1024, 2}, {98304, 16}})
      .add(16, "", {{32, 2}, {1024, 2}, {32768, 16}});
  for (const int last : {98304, 32768}) {
    const cpu::Processor core = Cpuid{amd, 0x00a60f12, {{32, 2}, {1024, 2}, {last, 16}}}.detect();
    CHECK(summary(core) == "Zen 4: 32 1024 32768");
    CHECK(one_stacked_die.detect(core) == "Zen 4: 32 1024 32768");
  }
  // Meteor Lake's last two cores have no third level.
  CHECK(Sysfs{}
            .add(12, "", {{48, 2}, {2048, 2}, {24576, 12}})
            .add(8, "", {{32}, {2048, 4}, {24576, 8}})
            .add(2, "", {{32}, {2048, 2}})
            .detect() == "unknown: 32 512 24576");
}

TEST_CASE("Linux tells Arm's cores and caches") {
  SUBCASE("Raspberry Pi 4") {
    CHECK(Sysfs{}.add(4, "410fd083", {{32}, {1024, 4}}).detect() == "Cortex-A72: 32 256 1024");
  }
  SUBCASE("Raspberry Pi 5") {
    CHECK(Sysfs{}.add(4, "414fd0b1", {{64}, {512}, {2048, 4}}).detect() ==
          "Cortex-A76: 64 512 2048");
  }
  SUBCASE("Graviton 2 and 4") {
    CHECK(Sysfs{}.add(1, "413fd0c1", {{64}, {1024}, {32768}}).detect() ==
          "Neoverse N: 64 1024 32768");
    Sysfs large;
    CHECK(large.add(192, "410fd4f1", {{64}, {2048}, {36864, 96}}).detect() ==
          "Neoverse V: 64 2048 36864");
    CHECK(large.reads < 60);
  }
  SUBCASE("a phone with three kinds of core") {
    Sysfs phone;
    phone.add(4, "412fd050", {{32}, {128}, {4096, 4}})
        .add(3, "411fd410", {{32}, {512}, {4096, 3}})
        .add(1, "411fd440", {{64}, {1024}, {4096}});
    CHECK(phone.detect() == "Cortex-A76: 32 128 4096");
    std::erase_if(phone.files, [](const auto& file) { return file.first.ends_with("size"); });
    CHECK(phone.detect() == "Cortex-A76: 32 256 2048");
  }
  SUBCASE("a Mac, whose kinds of core have one row") {
    CHECK(Sysfs{}
              .add(4, "611f0221", {{64}, {4096, 4}})
              .add(4, "611f0231", {{128}, {12288, 4}})
              .detect() == "Apple: 64 1024 4096");
  }
}

TEST_CASE("what Linux does not tell, or garbles, has the row's usual size") {
  CHECK(Sysfs{}.detect() == "unknown: 32 512 8192");
  CHECK(Sysfs{}.add(2, "410fd401", {}).detect() == "Neoverse V: 64 1024 32768");
  CHECK(Sysfs{}.add(2, "410fd401", {{0}, {2048}, {0, 2}}).detect() == "Neoverse V: 64 2048 32768");
  CHECK(Sysfs{}.add(2, "ff0f1230", {}).detect() == "Cortex-A76: 32 256 2048");
  for (const char* text : {"", "\n", "junk", "0K", "-64K", "9-", "7-2", "99999999999999999999999K",
                           "0-99999999999999999999"}) {
    for (const char* name : {"size", "level", "type", "shared_cpu_list", "online", "midr_el1"}) {
      Sysfs tree;
      tree.add(4, "410fd401", {{64}, {1024}, {32768, 4}});
      for (auto& [path, contents] : tree.files) {
        if (path.ends_with(name)) contents = text;
      }
      CAPTURE(std::string(name) + " is " + text);
      const std::string found = tree.detect();
      CHECK(found.ends_with(name == std::string("type") ? " 1024 32768" : ": 64 1024 32768"));
    }
  }
}

TEST_CASE("a list of cpus has ranges and single numbers") {
  CHECK(cpu::parse_cpu_list("0-3,8,64-67\n").count == 9);
  CHECK(cpu::parse_cpu_list("0-3,8,64-67\n").highest == 67);
  CHECK(cpu::parse_cpu_list("0,64,").count == 2);
}

TEST_CASE("Apple's caches are those of its efficiency cores") {
  std::map<std::string, Index> m1{{"hw.perflevel0.l1dcachesize", 128 << 10},
                                  {"hw.perflevel0.l2cachesize", 12 << 20},
                                  {"hw.perflevel0.cpusperl2", 4}};
  const auto detect = [&] {
    return sizes(cpu::apple_caches([&](const std::string& key) { return m1[key]; }));
  };
  CHECK(detect() == "128 3072 12288");
  m1["hw.perflevel1.l1dcachesize"] = 64 << 10;
  m1["hw.perflevel1.l2cachesize"] = 4 << 20;
  m1["hw.perflevel1.cpusperl2"] = 2;
  CHECK(detect() == "64 2048 4096");
  m1.clear();
  CHECK(detect() == "64 1024 4096");
}

TEST_CASE("this processor has caches") {
  const cpu::Processor processor = cpu::this_processor();
  CAPTURE(summary(processor));
  CHECK(processor.caches.first >= 1024);
  CHECK(processor.caches.second >= 1024);
  CHECK(processor.caches.last >= processor.caches.second);
}

}
}
