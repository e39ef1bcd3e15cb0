// A GPU's memory, which faults on a stray or misaligned access, on a race, and on a read of shared
// memory that nothing has written.
#pragma once

#include <array>
#include <memory>
#include <stdexcept>
#include <unordered_map>
#include <vector>

#include "arithmetic.h"

// A generic address has its space in its top bits. assembler.py has the same order.
enum Space : u64 { kGlobal, kShared, kLocal, kParameter, kTables };
constexpr int kSpaceShift = 60;

struct Region {
  u64 begin, end;
};

class Memory {
 public:
  Memory(const std::vector<Region>& tensors, u64 shared, u64 local, std::string parameter,
         std::string tables, u32 threads)
      : tensors_(tensors), local_bytes_(local) {
    spaces_[kShared].resize(shared), spaces_[kLocal].resize(local * threads);
    spaces_[kParameter] = parameter, spaces_[kTables] = tables;
  }

  // Accesses are in order only if they are by one block, and on two sides of a barrier.
  void begin_block() { block_ = ++epoch_, shared_cells_.assign(spaces_[kShared].size() / 2, {}); }
  void barrier() { ++epoch_; }

  char* at(u64 address, u32 bytes, bool writes, int thread) {
    u64 space = address >> kSpaceShift, offset = address & ((u64(1) << kSpaceShift) - 1);
    if (offset % bytes) throw std::runtime_error("a misaligned access");
    if (space == kGlobal) {
      auto holds = [&](Region r) { return r.begin <= offset && offset + bytes <= r.end; };
      if (std::none_of(tensors_.begin(), tensors_.end(), holds))
        throw std::runtime_error("a stray access to global memory");
      auto& page = global_cells_[offset / kPage];
      if (!page) page = std::make_unique<Page>();
      watch(&(*page)[offset % kPage / 2], bytes, writes, thread, "a race in global memory");
      return reinterpret_cast<char*>(offset);
    }
    u64 limit = space == kLocal ? local_bytes_ : space <= kTables ? spaces_[space].size() : 0;
    if (offset + bytes > limit || (writes && space == kTables))
      throw std::runtime_error("a stray access to the kernel's own memory");
    if (space == kShared) {
      Cell* cells = &shared_cells_[offset / 2];
      watch(cells, bytes, writes, thread, "a race in shared memory");
      if (std::any_of(cells, cells + bytes / 2, [](Cell c) { return !c.written; }))
        throw std::runtime_error("a read of shared memory that is not yet written");
    }
    return &spaces_[space][offset + (space == kLocal) * thread * local_bytes_];
  }

 private:
  static constexpr int kPage = 4096, kSeveral = -1;

  // Of two bytes: the epochs of their last write and read, or 0; and by which threads.
  struct Cell {
    u32 written, read;
    int16_t writer, reader;
  };
  using Page = std::array<Cell, kPage / 2>;

  void watch(Cell* cells, u32 bytes, bool writes, int thread, const char* fault) {
    auto races = [&](u32 epoch, int other) {
      return epoch && (epoch < block_ || (epoch == epoch_ && other != thread));
    };
    for (Cell* c = cells; c < cells + bytes / 2; ++c) {
      if (races(c->written, c->writer) || (writes && races(c->read, c->reader)))
        throw std::runtime_error(fault);
      if (writes) c->written = epoch_, c->writer = thread;
      else if (races(c->read, c->reader)) c->reader = kSeveral;
      else c->read = epoch_, c->reader = thread;
    }
  }

  std::vector<Region> tensors_;
  u64 local_bytes_;
  std::string spaces_[kTables + 1];
  u32 epoch_ = 0, block_ = 0;  // the second is the block's first epoch
  std::vector<Cell> shared_cells_;
  std::unordered_map<u64, std::unique_ptr<Page>> global_cells_;
};
