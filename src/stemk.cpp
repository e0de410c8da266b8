// The compiled mode: the engine and the networks, built once and always optimised.
#include "stemk/core/push_macros.inc"

#include "stemk/dispatch/runtime/runtime.hpp"
#include "stemk/graph/definitions/network.hpp"
#include "stemk/graph/definitions/network_stream.hpp"

template std::unique_ptr<stemk::detail::Supervisor> stemk::detail::make_supervisor<>(
    Runtime&, const Options&);

#include "stemk/core/pop_macros.inc"
