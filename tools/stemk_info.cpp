// Creates and probes every provider that the settings allow, and prints what a bug report needs.
#include <CLI/CLI.hpp>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include <stemk/stemk.hpp>

namespace {

void print_json(const stemk::Report& report) {
  using Json = nlohmann::ordered_json;
  Json settings = Json::object();
  for (const stemk::SettingInForce& setting : report.settings)
    settings[setting.source] = setting.value;
  Json providers = Json::array();
  for (const stemk::ProviderStatus& p : report.providers) {
    providers.push_back({{"name", p.name},
                         {"label", label(p.kind)},
                         {"state", name(p.state)},
                         {"reason", p.reason},
                         {"version", p.info.version},
                         {"isa", p.info.isa},
                         {"devices", p.devices}});
  }
  const Json all{{"version", report.version}, {"cpu", report.processor},
                 {"isa", report.isa},         {"optimised", report.optimised},
                 {"threads", report.threads}, {"policy", report.policy},
                 {"settings", settings},      {"providers", providers},
                 {"chain", report.chain},     {"cache", report.cache_dir}};
  std::cout << all.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

std::ostream& heading(std::string_view text) {
  return std::cout << std::left << std::setw(11) << text;
}

void print_text(const stemk::Report& report) {
  heading("stemk") << report.version << (report.optimised ? "" : " (the kernels are NOT OPTIMISED)")
                   << '\n';
  heading("CPU") << report.processor << ", " << report.isa << '\n';
  heading("Threads") << report.threads << '\n';
  heading("Policy") << report.policy << '\n';
  heading("Settings") << (report.settings.empty() ? "all defaults" : "");
  for (const stemk::SettingInForce& setting : report.settings)
    std::cout << setting.source << '=' << setting.value << ' ';
  std::cout << '\n';
  heading("Cache") << (report.cache_dir.empty() ? "none (no home folder)" : report.cache_dir)
                   << "\n\n";
  for (const stemk::ProviderStatus& provider : report.providers) {
    heading(provider.kind == stemk::EpKind::Custom ? provider.name + ' ' : label(provider.kind))
        << name(provider.state) << ": " << provider.reason << '\n';
    if (!provider.info.version.empty()) heading("") << "version " << provider.info.version << '\n';
    if (!provider.info.isa.empty()) heading("") << "ISA " << provider.info.isa << '\n';
    for (const std::string& device : provider.devices) heading("") << "device " << device << '\n';
    if (!provider.info.device.empty())
      heading("") << "using " << provider.info.device << ", " << provider.info.driver << '\n';
  }
  std::cout << '\n';
  heading("Chain") << (report.chain.empty() ? "empty" : CLI::detail::join(report.chain, ", "))
                   << '\n';
}

}

int main(int argc, char** argv) try {
  CLI::App app{"Shows stemk's settings, and the health of each provider.", "stemk-info"};
  bool json = false;
  app.add_flag("--json", json, "Print one JSON object");
  CLI11_PARSE(app, argc, argv)

  const stemk::Context context;
  const bool usable = !context.chain().empty();
  (json ? print_json : print_text)(context.report());
  if (!usable) std::cerr << "stemk-info: no provider that the settings allow is healthy\n";
  return usable ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "stemk-info: " << error.what() << '\n';
  return 1;
}
