// Included once an ISA, as the kernels are.

/// Returns the floating-point operations that it did.
inline double multiply_add_for(Index steps) {
  constexpr int chains = registers - 4;
  volatile float unknown = 1e-9F;
  const Vec x = splat(unknown);
  Vec sums[chains];
  STEMK_UNROLL
  for (int i = 0; i < chains; ++i) sums[i] = splat(unknown);
  for (Index step = 0; step < steps; ++step) {
    STEMK_UNROLL
    for (int i = 0; i < chains; ++i) sums[i] = fma(sums[i], x, x);
  }
  STEMK_UNROLL
  for (int i = 1; i < chains; ++i) sums[0] = sums[0] + sums[i];
  float lanes[width];
  store(lanes, sums[0]);
  for (const float lane : lanes) unknown = lane;
  return 2.0 * chains * width * static_cast<double>(steps);
}
