#include "core/lane/replay_log.hpp"

namespace weft::lane {

void ReplayLog::add_chunk() {
  chunks_.push({next_, std::make_unique_for_overwrite<std::byte[]>(chunk_size)});
  cursor_ = chunks_[chunks_.size() - 1].records.get();
  limit_ = cursor_ + chunk_size - stride(max_record);
}

bool ReplayLog::on_count(FrameNumber count) {
  if (count - next_ > 0) return false;
  if (count - handled_ < 0) return true;  // Counts travel unreliably, and may be overtaken.
  handled_ = count;
  while (!buffers_.empty() && buffers_.front().number - count < 0) buffers_.pop().buffer->release();
  while (chunks_.size() > 1 && chunks_[1].first - count <= 0) chunks_.pop();
  if (empty()) {
    chunks_.clear();
    cursor_ = limit_ = nullptr;
  }
  return true;
}

ReplayLog::Unconfirmed ReplayLog::take() {
  Unconfirmed taken{.first = handled_};
  std::uint32_t long_frames = 0;
  for (std::uint32_t i = 0; i < chunks_.size(); ++i) {
    const FrameNumber end = i + 1 < chunks_.size() ? chunks_[i + 1].first : next_;
    const std::byte* record = chunks_[i].records.get();
    for (FrameNumber number = chunks_[i].first; number != end; ++number) {
      ByteView frame{record + sizeof(std::uint64_t), load<std::uint64_t>(record)};
      record += stride(frame.size());
      if (number - handled_ < 0) continue;
      if (frame.empty()) frame = buffers_[long_frames++].buffer->bytes();
      taken.frames.push({frame.begin(), frame.end()});
    }
  }
  on_all_handled();
  return taken;
}

}  // namespace weft::lane
