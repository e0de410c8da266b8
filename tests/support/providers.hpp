// Runs a test on every provider, and on every instruction set of the cpu provider.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <stemk/stemk.hpp>

namespace test {

/// Options that keep a test away from the environment and the user's cache.
stemk::Options isolated(stemk::Options options = {});

void for_each_isa(const std::function<void(const stemk::Context&)>& body);
void for_each_provider(const std::function<void(const stemk::Context&)>& body);

/// Calls `body(seed)` for each seed below `count` on every provider. A provider may decline some.
void for_each_case(int count, const std::function<void(const stemk::Context&, int)>& body);

/// The error that `action` throws, as "code: message".
std::string failure_of(const std::function<void()>& action);

}
