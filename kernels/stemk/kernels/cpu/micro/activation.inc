// Activations. No step makes an infinity, so they hold under -ffast-math's approximate division.

/// `e^x` as `power * (1 + fraction)`, from which `e^x - 1` follows without cancellation.
struct Exponential {
  Vec2 power;
  Vec2 fraction;
};

/// For `x <= 0`. The polynomial is a minimax fit on `|r| <= ln(2) / 2`, good to 1.4e-8.
STEMK_INLINE Exponential exponential(Vec2 x) {
  x = max(x, both(-88.0F));
  const Vec2 n = nearest(x * both(1.44269504F));
  const Vec2 r = fma(n, both(2.12194440e-4F), fma(n, both(-0.693359375F), x));
  Vec2 p = fma(r, both(1.39464392e-3F), both(8.36657742e-3F));
  p = fma(r, p, both(4.16662822e-2F));
  p = fma(r, p, both(0.16666543F));
  p = fma(r, p, both(0.5F));
  return {power_of_two(n), fma(r * r, p, r)};
}

STEMK_INLINE Vec2 exp_of_negative(Vec2 x) {
  const Exponential e = exponential(x);
  return fma(e.power, e.fraction, e.power);
}

STEMK_INLINE Vec2 expm1_of_negative(Vec2 x) {
  const Exponential e = exponential(x);
  return fma(e.power, e.fraction, e.power - both(1));
}

STEMK_INLINE Vec2 sigmoid(Vec2 x) {
  const Vec2 e = exp_of_negative(both(0) - abs(x));
  return if_less(x, both(0), e, both(1)) / (both(1) + e);
}

/// `(s^2 + c[0] * s + c[1]) * (s^2 + c[2] * s + c[3])`. It is sooner done than Horner's scheme, and
/// takes fewer multiplications.
STEMK_INLINE Vec2 quartic(Vec2 s, const float (&c)[4]) {
  return fma(s + both(c[0]), s, both(c[1])) * fma(s + both(c[2]), s, both(c[3]));
}

/// A rational fit for `|x|` up to 9. It is relative, so quiet signals keep their precision. It is
/// closest, 4e-9, from 2 to 5: an LSTM multiplies a bias there by its memory's length.
STEMK_INLINE Vec2 tanh(Vec2 x) {
  const Vec2 s = min(x * x, both(81));
  const Vec2 ratio = quartic(s, {1285.38904F, 12590.5723F, 172.222473F, 5339.19678F}) /
                     quartic(s, {311.722382F, 763.058105F, 92.389267F, 1561.58936F});
  return min(max(x * both(0.0177256856F) * ratio, both(-1)), both(1));
}

/// Of `r` to `r^5` in a fit of `2^r - 1` for `|r| <= 1/2`.
constexpr float exp2_coefficients[] = {0.693146978F, 0.240222421F, 0.0555073375F, 0.00967151286F,
                                       0.00132647271F};

/// `2^x` for `x` in [-127, 0], good to 2e-7, which is quicker than `exponential`. -127 gives 0.
STEMK_INLINE Vec2 rough_exp2(Vec2 x) {
  const Vec2 n = nearest(x);
  const Vec2 r = x - n;
  Vec2 fraction = both(exp2_coefficients[4]);
  STEMK_UNROLL
  for (int i = 3; i >= 0; --i) fraction = fma(r, fraction, both(exp2_coefficients[i]));
  return power_of_two(n) * fma(r, fraction, both(1));
}

/// `max(x, 0) - |x| * Q(|x|)`, with a minimax fit of the binary logarithm of the normal tail Q.
STEMK_INLINE Vec2 gelu(Vec2 x) {
  const Vec2 a = min(abs(x), both(13));
  Vec2 logarithm = fma(a, both(2.65734814e-05F), both(-0.000711012712F));
  logarithm = fma(a, logarithm, both(0.00788567624F));
  logarithm = fma(a, logarithm, both(-0.0531052169F));
  logarithm = fma(a, logarithm, both(-0.459001827F));
  logarithm = fma(a, logarithm, both(-1.15112768F));
  return max(x, both(0)) - a * rough_exp2(fma(a, logarithm, both(-1)));
}

STEMK_INLINE Vec2 gelu_tanh(Vec2 x) {
  const Vec2 low = max(x, both(-20));
  const Vec2 a = min(low, both(20));
  return low * sigmoid(a * fma(a * a, both(0.0713548163F), both(1.59576912F)));
}

/// Pi is subtracted in three parts, whose products with a modest whole number are exact.
STEMK_INLINE Vec2 sine_squared(Vec2 x) {
  x = min(abs(x), both(0x1p23F));
  const Vec2 n = nearest(x * both(0.318309886F));
  x = fma(n, both(-1.50995799e-7F), fma(n, both(-9.67502594e-4F), fma(n, both(-3.140625F), x)));
  const Vec2 s = min(x * x, both(4));
  Vec2 series = fma(s, both(-2.50521084e-8F), both(2.75573192e-6F));
  series = fma(s, series, both(-1.98412698e-4F));
  series = fma(s, series, both(8.33333333e-3F));
  series = fma(s, series, both(-0.166666667F));
  series = fma(s, series, both(1));
  return s * series * series;
}

/// `b` and `c` are the parameters, or `b` is a gate.
template <Activation::Kind Which>
STEMK_INLINE Vec2 activated(Vec2 x, Vec2 b, Vec2 c) {
  using Kind = Activation::Kind;
  const Vec2 zero = both(0);
  if constexpr (Which == Kind::LeakyRelu || Which == Kind::Prelu) return if_less(x, zero, x * b, x);
  if constexpr (Which == Kind::Clamp) return min(max(x, b), c);
  if constexpr (Which == Kind::Elu) return if_less(x, zero, b * expm1_of_negative(min(x, zero)), x);
  if constexpr (Which == Kind::Gelu) return gelu(x);
  if constexpr (Which == Kind::GeluTanh) return gelu_tanh(x);
  if constexpr (Which == Kind::Silu) return max(x, both(-100)) * sigmoid(x);
  if constexpr (Which == Kind::Tanh) return tanh(x);
  if constexpr (Which == Kind::Sigmoid) return sigmoid(x);
  if constexpr (Which == Kind::Glu) return keep_nan(b, x * sigmoid(b));
  if constexpr (Which == Kind::GatedTanh) return keep_nan(b, tanh(x) * sigmoid(b));
  if constexpr (Which == Kind::Snake) return x + sine_squared(b * x) / (c + both(1e-9F));
  if constexpr (Which == Kind::Softsign) {
    x = min(max(x, both(-1e30F)), both(1e30F));
    return x / (both(1) + abs(x));
  }
  if constexpr (Which == Kind::HardSwish) {
    x = max(x, both(-3));
    return x * min((x + both(3)) * both(1.0F / 6), both(1));
  }
}

template <Activation::Kind Which, int Operands = 1>
struct Activator {
  static constexpr int operands = Operands;
  STEMK_INLINE static Vec2 of(Vec2 x, Vec2 b, Vec2 c) {
    return keep_nan(x, activated<Which>(x, b, c));
  }
};

struct Adder {
  static constexpr int operands = 2;
  STEMK_INLINE static Vec2 of(Vec2 a, Vec2 b, Vec2 /*c*/) { return a + b; }
};

struct Multiplier {
  static constexpr int operands = 2;
  STEMK_INLINE static Vec2 of(Vec2 a, Vec2 b, Vec2 /*c*/) { return a * b; }
};

struct MultiplyAdder {
  static constexpr int operands = 3;
  STEMK_INLINE static Vec2 of(Vec2 a, Vec2 b, Vec2 c) { return fma(a, b, c); }
};

inline PassKernel activation_kernel(Activation::Kind kind) {
  using Kind = Activation::Kind;
  switch (kind) {
    case Kind::None: break;
    case Kind::LeakyRelu: return map<Activator<Kind::LeakyRelu>>;
    case Kind::Clamp: return map<Activator<Kind::Clamp>>;
    case Kind::Elu: return map<Activator<Kind::Elu>>;
    case Kind::Gelu: return map<Activator<Kind::Gelu>>;
    case Kind::GeluTanh: return map<Activator<Kind::GeluTanh>>;
    case Kind::Silu: return map<Activator<Kind::Silu>>;
    case Kind::Tanh: return map<Activator<Kind::Tanh>>;
    case Kind::Sigmoid: return map<Activator<Kind::Sigmoid>>;
    case Kind::Glu: return map<Activator<Kind::Glu, 2>>;
    case Kind::GatedTanh: return map<Activator<Kind::GatedTanh, 2>>;
    case Kind::Softsign: return map<Activator<Kind::Softsign>>;
    case Kind::HardSwish: return map<Activator<Kind::HardSwish>>;
    case Kind::Prelu: return map<Activator<Kind::Prelu, 2>>;
    case Kind::Snake: return map<Activator<Kind::Snake, 3>>;
  }
  return nullptr;
}
