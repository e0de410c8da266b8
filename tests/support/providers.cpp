#include "providers.hpp"

namespace test {

stemk::Options isolated(stemk::Options options) { return options; }

void for_each_isa(const std::function<void(const stemk::Context&)>& body) {
  for (const std::string isa : {"generic", "avx2", "avx512", "neon"}) {
    const stemk::Context context{isolated({.threads = 2, .max_isa = isa})};
    INFO("ISA ", isa);
    if (context.isa() == isa) body(context);
  }
}

void for_each_provider(const std::function<void(const stemk::Context&)>& body) { for_each_isa(body); }

void for_each_case(int count, const std::function<void(const stemk::Context&, int)>& body) {
  for_each_provider([&](const stemk::Context& context) {
    int declined = 0;
    for (int seed = 0; seed < count; ++seed) {
      INFO("seed ", seed);
      try {
        body(context, seed);
      } catch (const stemk::Error& error) {
        if (error.code() != stemk::ErrorCode::Unsupported) throw;
        ++declined;
      }
    }
    CHECK(declined <= count * 3 / 4);
  });
}

std::string failure_of(const std::function<void()>& action) {
  const std::array codes{"InvalidShape", "InvalidArgument", "TooLarge", "Overlap", "OutOfMemory", "InvalidSetting", "Unsupported", "ProviderFailed"};
  try {
    action();
  } catch (const stemk::Error& error) {
    return std::string(codes.at(static_cast<std::size_t>(error.code()))) + ": " + error.what();
  }
  return "no error";
}

}
