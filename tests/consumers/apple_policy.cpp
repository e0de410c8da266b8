// Prints who takes each problem on a context that is told that it is on a Mac, with Apple's
// processor if there is an argument. It needs the header-only mode.
#include <iostream>
#include <stemk/dispatch/runtime/runtime.hpp>
#include <stemk/stemk.hpp>

int main(int argc, char** /*argv*/) {
  namespace detail = stemk::detail;
  std::string last_line;
  const stemk::Options options{.log = [&](std::string_view line) { last_line = line; }};
  detail::Settings settings = detail::read_settings(options, detail::environment_variable);
  settings.target = {stemk::Target::System::MacOS, argc > 1};
  const stemk::Context context{std::make_shared<detail::Runtime>(options, std::move(settings)),
                               std::in_place};

  const std::vector<float> ones(1 << 22, 1);
  std::vector<float> result(ones.size());
  for (const auto [m, n, k] : {std::array{200, 200, 200}, {40, 40, 40}, {1, 2000, 2000}}) {
    stemk::gemm(context, {ones, {m, k}}, {ones, {k, n}}, {result, {m, n}});
    std::cout << last_line.substr(last_line.rfind(' ') + 1) << ' '
              << stemk::Linear{context, {m, k}, {ones, {n, k}}}.provider_name() << ", ";
  }
  std::cout << stemk::Conv{context, {1, 200, 200}, {ones, {200, 200, 3}}}.provider_name();
}
