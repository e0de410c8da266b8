// The time steps of an LSTM or a GRU. A step waits for the one before it, so the product with the
// hidden state and the cell's arithmetic are one kernel, and the sums never leave the registers.

/// A gate's sigmoid. A cell multiplies its error by the length of its memory, so it must be good to
/// about one rounding near 1, and relatively near 0. One made from `tanh` is not.
STEMK_INLINE Vec2 gate_sigmoid(Vec2 x) {
  x = min(max(x * both(-1.44269504F), both(-100)), both(100));
  const Vec2 n = nearest(x);
  const Vec2 r = x - n;
  // Estrin's scheme, since the next step waits for it.
  const auto& c = exp2_coefficients;
  const Vec2 high = fma(r * r, fma(r, both(c[4]), both(c[3])), fma(r, both(c[2]), both(c[1])));
  const Vec2 fraction = fma(r * r, high, fma(r, both(c[0]), both(1)));
  return both(1) / fma(power_of_two(n), fraction, both(1));
}

/// `factor * tanh(x)`, good to about one rounding. A quiet signal is a small change in a cell's
/// steady value, and the several roundings of `tanh` would drown it.
STEMK_INLINE Vec times_tanh(Vec factor, Vec x) {
  factor = keep_nan(x, factor);
  const Vec s = x * x;
  const Vec high =
      fma(s * s, splat(-0.00570399268F), fma(s, splat(0.0206378177F), splat(-0.0537391454F)));
  const Vec series = fma(s * s, high, fma(s, splat(0.133314312F), splat(-0.333332807F)));
  const Vec falling = abs(x) * splat(-2);
  const Vec size = fma(gate_sigmoid({falling, falling}).low, splat(-2), splat(1));
  return if_less(abs(x), splat(0.625F), factor * fma(s * x, series, x),
                 if_less(x, splat(0), splat(0) - factor, factor) * size);
}

/// One step of one vector of units, for `Rows` items of the batch.
template <int Gates, int Rows>
STEMK_INLINE void recur_tile(const Recurrence& r, Index step, Index row, Index unit) {
  // A lone row has too few sums to hide their latency, so even and odd units are summed apart.
  constexpr int ways = Rows == 1 ? 2 : 1;
  const float* weights = r.weights + unit * (1 + r.units * Gates);
  const float* previous = r.hidden + (step * r.batch + row) * r.pitch;
  const Index first_row = step * r.batch + row;
  const Index sums = r.pitch * Gates;
  Vec sum[Rows * ways][Gates] = {};
  Vec spilled[Rows][4];  // The last loop is not unrolled, and would keep `sum` in memory.
  STEMK_UNROLL
  for (int i = 0; i < Rows; ++i) {
    const float* inputs = r.inputs + (r.features > 0 ? 0 : (first_row + i) * sums) + unit * Gates;
    STEMK_UNROLL
    for (int gate = 0; gate < Gates; ++gate) sum[i][gate] = load(inputs + Index{gate} * width);
    for (Index k = 0; k < r.features; ++k) {
      const Vec value = splat(r.signal[(first_row + i) * r.signal_pitch + k]);
      inputs += sums;
      STEMK_UNROLL
      for (int gate = 0; gate < Gates; ++gate)
        sum[i][gate] = fma(value, load(inputs + Index{gate} * width), sum[i][gate]);
    }
    // A GRU's reset gate scales only the state's part of its candidate.
    if constexpr (Gates == 3) {
      spilled[i][3] = sum[i][2];
      sum[i][2] = load(weights);
    }
  }
  weights += width;
  for (Index k = 0; k < r.units; k += ways, weights += Index{ways} * Gates * width) {
    STEMK_UNROLL
    for (int i = 0; i < Rows * ways; ++i) {
      if (i % ways > 0 && k + i == r.units) break;
      const Vec value = splat(previous[ways > 1 ? k + i : i * r.pitch + k]);
      STEMK_UNROLL
      for (int gate = 0; gate < Gates; ++gate)
        sum[i][gate] =
            fma(value, load(weights + Index{i % ways * Gates + gate} * width), sum[i][gate]);
    }
  }
  STEMK_UNROLL
  for (int gate = 0; gate < Gates * (ways - 1); ++gate) sum[0][gate] = sum[0][gate] + sum[1][gate];

  STEMK_UNROLL
  for (int i = 0; i < Rows * Gates; ++i) spilled[i / Gates][i % Gates] = sum[i / Gates][i % Gates];
  for (Index i = 0; i < Rows; ++i) {
    const Vec(&gates)[4] = spilled[i];
    const Index place = (row + i) * r.pitch + unit;
    float* const hidden = r.hidden + (step + 1) * r.batch * r.pitch + place;
    const auto [first, second] = gate_sigmoid({gates[0], gates[1]});
    // The activations lose a NaN. It is put back into values that the next step does not wait for.
    if constexpr (Gates == 4) {  // Input, forget, candidate and output.
      const Vec candidate = tanh({gates[2], gates[2]}).low;
      const Vec output = gate_sigmoid({gates[3], gates[3]}).low;
      const Vec old =
          keep_nan(gates[0], keep_nan(gates[1], keep_nan(gates[2], load(r.cell + place))));
      const Vec cell = fma(first, candidate, second * old);
      store(r.cell + place, cell);
      store(hidden, times_tanh(keep_nan(gates[3], output), cell));
    } else {  // Reset, update and candidate.
      const Vec x = fma(first, gates[2], gates[3]);
      const Vec old =
          keep_nan(x, keep_nan(gates[0], keep_nan(gates[1], load(previous + i * r.pitch + unit))));
      const Vec candidate = tanh({x, x}).low;
      store(hidden, fma(second, old - candidate, candidate));
    }
  }
}

/// All steps of the rows from `first` to `end`, which are a multiple of `Rows`.
template <int Gates, int Rows>
STEMK_NOINLINE void recur_rows(const Recurrence& wanted, Index first, Index end) {
  const Recurrence r = wanted;  // A local copy, which the stores cannot alias.
  // One loop over all tiles, since g++ spends a tenth of a small step on the counters of three.
  for (Index step = r.first_step, unit = r.first_unit, row = first; step < r.end_step;) {
    recur_tile<Gates, Rows>(r, step, row, unit);
    row += Rows;
    if (row < end) continue;
    row = first;
    unit += width;
    if (unit < r.end_unit) continue;
    unit = r.first_unit;
    ++step;
  }
}

template <int Gates>
void recur_all(const Recurrence& r) {
  constexpr int rows = registers == 32 ? Recurrence::tile_rows : Recurrence::tile_rows / 2;
  const Index rest = r.end_row - (r.end_row - r.first_row) % rows;
  if (r.first_row < rest) recur_rows<Gates, rows>(r, r.first_row, rest);
  if (rest < r.end_row) recur_rows<Gates, 1>(r, rest, r.end_row);
}

inline void recur(const Recurrence& r) { r.cell != nullptr ? recur_all<4>(r) : recur_all<3>(r); }
