// A safetensors file: a header's length, the header as JSON, and then the tensors' bytes.
#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "tensors.hpp"

namespace separate {

class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& path) : file_(path, std::ios::binary) {
    std::error_code error;
    const std::uint64_t size = std::filesystem::file_size(path, error);
    if (error || !file_) throw std::runtime_error(error ? error.message() : "it cannot be read");
    std::uint64_t length = 0;
    file_.read(reinterpret_cast<char*>(&length), sizeof length);
    if (!file_ || file_.peek() != '{' || length > longest_header)
      throw std::runtime_error("it is not a safetensors file");
    data_begin_ = sizeof length + length;
    if (data_begin_ > size) throw std::runtime_error("it is cut short, inside its header");
    data_size_ = size - data_begin_;
    std::string text(static_cast<std::size_t>(length), ' ');
    file_.read(text.data(), std::ssize(text));
    header_ = nlohmann::json::parse(text, nullptr, false);
    if (!header_.is_object()) throw std::runtime_error("its header is not valid JSON");
  }

  [[nodiscard]] std::string metadata(const std::string& key, const std::string& fallback) const {
    return header_.value(nlohmann::json::json_pointer{"/__metadata__/" + key}, fallback);
  }

  [[nodiscard]] bool has(const std::string& name) const { return header_.contains(name); }

  [[nodiscard]] Shape shape(const std::string& name) const {
    if (!has(name)) throw std::runtime_error("it has no tensor '" + name + "'");
    const auto sizes = header_[name].at("shape").get<std::vector<Index>>();
    if (sizes.empty() || *std::min_element(sizes.begin(), sizes.end()) < 1)
      throw std::runtime_error("its tensor '" + name + "' is empty");
    return Shape{std::span<const Index>{sizes}};
  }

  /// A tensor of any floating-point type, as fp32.
  Buffer read(const std::string& name, const Shape& expected) {
    if (shape(name) != expected) {
      throw std::runtime_error("its tensor '" + name + "' has shape " + to_string(shape(name)) +
                               ", where the model needs " + to_string(expected));
    }
    const auto type = header_[name].at("dtype").get<std::string>();
    if (type == "F32") return read_as<float>(name);
    if (type == "F16") return read_as<Eigen::half>(name);
    if (type == "BF16") return read_as<Eigen::bfloat16>(name);
    throw std::runtime_error("its tensor '" + name + "' is " + type + ", not F32, F16 or BF16");
  }

  Row read_row(const std::string& name, Index size) { return table(read(name, {size}).view()); }

 private:
  static constexpr std::uint64_t longest_header = 100'000'000;  // The format's own limit.

  template <class Stored>
  Buffer read_as(const std::string& name) {
    const auto [begin, end] = header_[name].at("data_offsets").get<std::array<std::uint64_t, 2>>();
    const std::size_t count = shape(name).elements();
    if (end > data_size_) throw std::runtime_error("it is cut short, at tensor '" + name + "'");
    if (begin > end || end - begin != count * sizeof(Stored))
      throw std::runtime_error("the bytes of its tensor '" + name + "' do not match its shape");
    Eigen::Array<Stored, 1, Eigen::Dynamic> stored(static_cast<Index>(count));
    file_.seekg(static_cast<std::streamoff>(data_begin_ + begin));
    if (!file_.read(reinterpret_cast<char*>(stored.data()),
                    static_cast<std::streamsize>(end - begin)))
      throw std::runtime_error("its tensor '" + name + "' cannot be read");
    Buffer tensor{shape(name)};
    Eigen::Map<Row> values{tensor.view().data(), stored.size()};
    values = stored.template cast<float>();
    if (!std::isfinite(values.sum()))
      throw std::runtime_error("its tensor '" + name + "' holds a NaN or an infinity");
    return tensor;
  }

  std::ifstream file_;
  nlohmann::json header_;
  std::uint64_t data_begin_ = 0;
  std::uint64_t data_size_ = 0;
};

}
