// Eigen, whose sizes these programs mix with stemk's. This file comes before any of its own.
#pragma once

#include <cstdint>

#if SIZE_MAX < UINT64_MAX
#define EIGEN_DEFAULT_DENSE_INDEX_TYPE std::int64_t
#endif
#include <Eigen/Core>
