#include "plugin/ompi/pieces.hpp"

namespace weft::ompi {

Pieces::Pieces(std::size_t count, MPI_Datatype type)
    : convertor_(nullptr, {type}), count_(count), extent_(weft_host_extent(type)) {
  repeats_ = list_first(1);
  if (!repeats_ && count != 1) list_first(count);
}

void Pieces::rewind() {
  item_ = 0;
  index_ = 0;
  if (!repeats_) list_first(count_);
}

bool Pieces::list_first(std::size_t count) {
  opal_convertor_t* opened = weft_host_open_convertor(count, convertor_.get_deleter().type);
  if (opened == nullptr) throw std::bad_alloc();
  convertor_.reset(opened);
  return list_more();
}

/// True if that was the rest.
bool Pieces::list_more() {
  listed_ = list_.size();
  return weft_host_list_pieces(convertor_.get(), list_.data(), &listed_);
}

}  // namespace weft::ompi
