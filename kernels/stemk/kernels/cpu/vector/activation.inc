// Activations. No step makes an infinity, so they hold under -ffast-math's approximate division.

/// `e^x` as `power * (1 + fraction)`, from which `e^x - 1` follows without cancellation.
struct Exponential {
  Vec power;
  Vec fraction;
};

/// For `x <= 0`. The polynomial is a minimax fit on `|r| <= ln(2) / 2`, good to 1.4e-8.
STEMK_INLINE Exponential exponential(Vec x) {
  x = max(x, splat(-88.0F));
  const Vec n = nearest(x * splat(1.44269504F));
  const Vec r = fma(n, splat(2.12194440e-4F), fma(n, splat(-0.693359375F), x));
  Vec p = fma(r, splat(1.39464392e-3F), splat(8.36657742e-3F));
  p = fma(r, p, splat(4.16662822e-2F));
  p = fma(r, p, splat(0.16666543F));
  p = fma(r, p, splat(0.5F));
  return {power_of_two(n), fma(r * r, p, r)};
}

STEMK_INLINE Vec exp_of_negative(Vec x) {
  const Exponential e = exponential(x);
  return fma(e.power, e.fraction, e.power);
}

STEMK_INLINE Vec expm1_of_negative(Vec x) {
  const Exponential e = exponential(x);
  return fma(e.power, e.fraction, e.power - splat(1));
}

STEMK_INLINE Vec sigmoid(Vec x) {
  const Vec e = exp_of_negative(splat(0) - abs(x));
  return if_less(x, splat(0), e, splat(1)) / (splat(1) + e);
}

STEMK_INLINE Vec tanh(Vec x) {
  const Vec m = expm1_of_negative(splat(-2) * min(abs(x), splat(20)));
  return if_less(x, splat(0), m, splat(0) - m) / (splat(2) + m);
}

/// `max(x, 0) - |x| * Q(|x|)`, with a minimax fit of the logarithm of the normal tail Q.
STEMK_INLINE Vec gelu(Vec x) {
  const Vec a = min(abs(x), splat(14));
  Vec p = fma(a, splat(1.84193337e-5F), splat(-4.92836457e-4F));
  p = fma(a, p, splat(5.46593425e-3F));
  p = fma(a, p, splat(-3.68097314e-2F));
  p = fma(a, p, splat(-0.318155822F));
  p = fma(a, p, splat(-0.797900906F));
  return max(x, splat(0)) - a * exp_of_negative(fma(a, p, splat(-0.693147181F)));
}

STEMK_INLINE Vec gelu_tanh(Vec x) {
  const Vec low = max(x, splat(-20));
  const Vec a = min(low, splat(20));
  return low * sigmoid(a * fma(a * a, splat(0.0713548163F), splat(1.59576912F)));
}

template <Activation::Kind Which>
STEMK_INLINE Vec activated(Vec x, const float* gate, Vec first, Vec second) {
  using Kind = Activation::Kind;
  const Vec zero = splat(0);
  if constexpr (Which == Kind::LeakyRelu) return if_less(x, zero, x * first, x);
  if constexpr (Which == Kind::Clamp) return min(max(x, first), second);
  if constexpr (Which == Kind::Elu) return if_less(x, zero, first * expm1_of_negative(min(x, zero)), x);
  if constexpr (Which == Kind::Gelu) return gelu(x);
  if constexpr (Which == Kind::GeluTanh) return gelu_tanh(x);
  if constexpr (Which == Kind::Silu) return max(x, splat(-100)) * sigmoid(x);
  if constexpr (Which == Kind::Tanh) return tanh(x);
  if constexpr (Which == Kind::Sigmoid) return sigmoid(x);
  if constexpr (Which == Kind::Glu) return keep_nan(load(gate), x * sigmoid(load(gate)));
  if constexpr (Which == Kind::GatedTanh) return keep_nan(load(gate), tanh(x) * sigmoid(load(gate)));
}

template <Activation::Kind Which>
void activate_all(const Activation& activation, float* values, const float* gates, Index count) {
  const Vec first = splat(activation.first);
  const Vec second = splat(activation.second);
  for (Index i = 0; i < count; i += width) {
    const Vec x = load(values + i);
    store(values + i, keep_nan(x, activated<Which>(x, gates + i, first, second)));
  }
}

inline void activate(const Activation& activation, float* values, const float* gates, Index count) {
  using Kind = Activation::Kind;
  switch (activation.kind) {
    case Kind::None: return;
    case Kind::LeakyRelu: return activate_all<Kind::LeakyRelu>(activation, values, gates, count);
    case Kind::Clamp: return activate_all<Kind::Clamp>(activation, values, gates, count);
    case Kind::Elu: return activate_all<Kind::Elu>(activation, values, gates, count);
    case Kind::Gelu: return activate_all<Kind::Gelu>(activation, values, gates, count);
    case Kind::GeluTanh: return activate_all<Kind::GeluTanh>(activation, values, gates, count);
    case Kind::Silu: return activate_all<Kind::Silu>(activation, values, gates, count);
    case Kind::Tanh: return activate_all<Kind::Tanh>(activation, values, gates, count);
    case Kind::Sigmoid: return activate_all<Kind::Sigmoid>(activation, values, gates, count);
    case Kind::Glu: return activate_all<Kind::Glu>(activation, values, gates, count);
    case Kind::GatedTanh: return activate_all<Kind::GatedTanh>(activation, values, gates, count);
  }
}

inline void add(float* values, const float* terms, Index count) {
  for (Index i = 0; i < count; i += width) store(values + i, load(values + i) + load(terms + i));
}

inline void scale(float* values, const float* factors, Index count) {
  for (Index i = 0; i < count; i += width) store(values + i, load(values + i) * load(factors + i));
}
