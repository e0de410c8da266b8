// What a context owns whichever provider it uses: settings, log, cache, threads, scratch memory and
// the cpu kernels.
#pragma once

#include "stemk/backends/cpu.hpp"
#include "stemk/dispatch/health/cache.hpp"
#include "stemk/dispatch/runtime/log.hpp"
#include "stemk/dispatch/runtime/timings.hpp"
#include "stemk/dispatch/settings/cores.hpp"
#include "stemk/dispatch/settings/settings.hpp"
#include "stemk/kernels/platform/thread_pool.hpp"

namespace stemk::inline STEMK_ABI::detail {

struct Resources {
  STEMK_COLD Resources(const Options& options, Settings&& chosen)
      : settings(std::move(chosen)),
        log(settings.debug, options.log),
        cache(settings.cache_dir),
        pool(pool_size(), options.parallel_for),
        cpu(best_machine()) {
    if (settings.cache_reset) cache.reset();
  }

  [[nodiscard]] const cpu::Machine& machine() const { return cpu.machine(); }

  /// What a verdict or a timing depends on, apart from the provider.
  [[nodiscard]] std::string identity() const {
    return concat("stemk " STEMK_VERSION "; ", system_name(), "; ", processor.name);
  }

  Settings settings;
  Log log;
  Timings timings;
  Cache cache;
  cpu::Processor processor = cpu::this_processor();
  ThreadPool pool;
  ScratchPool scratch;
  CpuBackend cpu;

 private:
  [[nodiscard]] int pool_size() const {
#if defined(__wasm__) && !defined(__wasm_atomics__)
    return 1;  // It is built without threads, and starting one may abort.
#else
    return settings.threads > 0 ? settings.threads : usable_cores();
#endif
  }

  [[nodiscard]] cpu::Machine best_machine() const {
    cpu::Machine machine{{}, processor.caches, pool.size(), processor.core};
    for (const cpu::Isa& isa : cpu::runnable_isas(processor)) {
      if (!settings.max_isa || find_word(isa_names, isa.name) <= settings.max_isa)
        machine.isa = isa;
    }
    if (machine.isa.name == nullptr) {
      fail(ErrorCode::Unsupported,
           "Context: this program was built with STEMK_ONLY_ISA, for an instruction set that "
           "this processor lacks or that max_isa rules out");
    }
    return machine;
  }
};

}
