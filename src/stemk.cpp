// The compiled mode: the engine, built once and always optimised.
#include "stemk/dispatch/runtime.hpp"
