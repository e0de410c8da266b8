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
STEMK_INLINE Vec activated(Vec x, Vec gate, Vec first, Vec second) {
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
  if constexpr (Which == Kind::Glu) return keep_nan(gate, x * sigmoid(gate));
  if constexpr (Which == Kind::GatedTanh) return keep_nan(gate, tanh(x) * sigmoid(gate));
}

template <Activation::Kind Which>
struct Activator {
  const Activation activation;

  STEMK_INLINE Vec operator()(Vec x, Vec gate) const {
    return keep_nan(x, activated<Which>(x, gate, splat(activation.first), splat(activation.second)));
  }
};

struct Adder {
  STEMK_INLINE Vec operator()(Vec a, Vec b) const { return a + b; }
};

struct Multiplier {
  STEMK_INLINE Vec operator()(Vec a, Vec b) const { return a * b; }
};

template <class Function>
void map(const Pass& pass, Function function) {
  const Index length = pass.extent.length;
  const bool repeats = pass.b.repeats;
  const Mask mask = first_lanes((length - 1) % width + 1);
  for (Index row = 0; row < pass.extent.rows; ++row) {
    const float* a = pass.a.data + row * pass.a.pitch;
    const float* b = pass.b.data + row * pass.b.pitch;
    float* to = pass.to.data + row * pass.to.pitch;
    for (Index i = 0; i < length; i += width) {
      const bool partial = i + width > length;
      store(to + i, function(load(a + i, partial, mask), repeats ? splat(*b) : load(b + i, partial, mask)), partial, mask);
    }
  }
}

inline void activate(const Activation& activation, const Pass& pass) {
  using Kind = Activation::Kind;
  switch (activation.kind) {
    case Kind::None: return;
    case Kind::LeakyRelu: return map(pass, Activator<Kind::LeakyRelu>{activation});
    case Kind::Clamp: return map(pass, Activator<Kind::Clamp>{activation});
    case Kind::Elu: return map(pass, Activator<Kind::Elu>{activation});
    case Kind::Gelu: return map(pass, Activator<Kind::Gelu>{activation});
    case Kind::GeluTanh: return map(pass, Activator<Kind::GeluTanh>{activation});
    case Kind::Silu: return map(pass, Activator<Kind::Silu>{activation});
    case Kind::Tanh: return map(pass, Activator<Kind::Tanh>{activation});
    case Kind::Sigmoid: return map(pass, Activator<Kind::Sigmoid>{activation});
    case Kind::Glu: return map(pass, Activator<Kind::Glu>{activation});
    case Kind::GatedTanh: return map(pass, Activator<Kind::GatedTanh>{activation});
  }
}

inline void add(const Pass& pass) { map(pass, Adder{}); }
inline void scale(const Pass& pass) { map(pass, Multiplier{}); }
