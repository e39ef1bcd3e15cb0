// Runs a kernel: one block after another, and each warp's lanes in step.
#pragma once

#include <sstream>

#include "memory.h"

// What a launch has done. An instruction counts once for each thread, at its cost in assembler.py.
struct Counts {
  u64 instructions, doubles;
  u64 sectors, fewest_sectors;  // of 32 bytes: those that loads touch, and that would hold the data
};

struct Instruction {
  enum Kind { kCompute, kLoad, kStore, kBranch, kBarrier, kAny, kShuffle, kExit, kTrap } kind;
  Operation operation;
  int line, guard, cost, is_double;
  int64_t number;  // an offset, or where a branch goes
  u64 space;
  u32 bytes;  // of each value that is loaded or stored
  std::vector<int> operands;
};

// What assembler.py writes.
struct Program {
  enum Special { kThread, kBlock, kBlocks };  // the first registers
  u64 registers, shared_bytes, local_bytes, parameter_bytes;
  std::vector<std::pair<int, u64>> constants;
  std::string tables;
  std::vector<Instruction> code;

  explicit Program(const char* text) {
    static const std::map<std::string, Instruction::Kind> kinds{
        {"ld", Instruction::kLoad},     {"st", Instruction::kStore},
        {"bra", Instruction::kBranch},  {"bar", Instruction::kBarrier},
        {"shfl", Instruction::kShuffle}, {"ret", Instruction::kExit},
        {"any", Instruction::kAny},      {"trap", Instruction::kTrap}};
    std::istringstream in(text);
    auto next = [&] { u64 n; return in >> n, n; };
    in >> registers >> shared_bytes >> local_bytes >> parameter_bytes;
    constants.resize(next());
    for (auto& [index, bits] : constants) in >> index >> bits;
    tables.resize(next());
    for (char& byte : tables) byte = next();
    for (std::string name; in >> name;) {
      Instruction& i = code.emplace_back();
      if (kinds.count(name)) i.kind = kinds.at(name);
      else if (operations.count(name)) i.operation = operations.at(name);
      else throw std::runtime_error("the unknown instruction " + name);
      in >> i.line >> i.guard >> i.cost >> i.is_double >> i.number >> i.space >> i.bytes;
      i.operands.resize(next());
      for (int& operand : i.operands) in >> operand;
    }
  }
};

class Warp {
 public:
  Warp(const Program& program, Memory& memory, Counts& counts, int first_thread, u64 blocks)
      : program_(program),
        memory_(memory),
        counts_(counts),
        first_thread_(first_thread),
        registers_(new Register[program.registers]) {
    for (auto [index, bits] : program.constants) std::fill_n(registers_[index], kLanes, bits);
    for (int lane = 0; lane < kLanes; ++lane)
      registers_[Program::kThread][lane] = first_thread + lane;
    std::fill_n(registers_[Program::kBlocks], kLanes, blocks);
  }

  void begin(u64 block) {
    std::fill_n(registers_[Program::kBlock], kLanes, block);
    std::fill_n(next_, kLanes, 0);
  }

  // Runs until all lanes have ended, or have come to one barrier. Returns its place, or kEnd.
  static constexpr int kEnd = 1 << 30;
  int run() {
    for (u32 running = ~0u;;) {
      while (running) running &= ~advance(running);
      int place = next_[0];
      if (std::count(next_, next_ + kLanes, place) != kLanes)
        throw std::runtime_error("only some of a warp's threads come to a barrier or a shuffle");
      if (place == kEnd) return kEnd;
      std::fill_n(next_, kLanes, place + 1);
      const Instruction& i = program_.code[place];
      if (i.kind != Instruction::kShuffle) return place;
      Register from;
      std::copy_n(registers_[i.operands[1]], kLanes, from);
      for (int lane = 0; lane < kLanes; ++lane)
        registers_[i.operands[0]][lane] = from[(lane ^ registers_[i.operands[2]][lane]) % kLanes];
      running = ~0u;
    }
  }

  u64* lanes_of(int index) { return registers_[index]; }

 private:
  // Runs the lanes that are furthest behind, until they branch or catch up. Returns any that stop.
  u32 advance(u32 running) {
    int place = kEnd, others = kEnd;
    u32 lanes = 0;
    each(running, [&](int lane) { place = std::min(place, next_[lane]); });
    each(running, [&](int lane) {
      if (next_[lane] == place) lanes |= 1u << lane;
      else others = std::min(others, next_[lane]);
    });
    for (; place < others; ++place) {
      const Instruction& i = program_.code.at(place);
      u32 active = i.guard ? 0 : lanes;
      if (i.guard) each(lanes, [&](int lane) { active |= u32(registers_[i.guard][lane]) << lane; });
      counts_.instructions += i.cost * __builtin_popcount(lanes);
      counts_.doubles += i.is_double * __builtin_popcount(lanes);
      if (i.kind == Instruction::kCompute) {
        i.operation.loop(i.operation.function, registers_.get(), i.operands.data(), active);
      } else if (i.kind == Instruction::kLoad || i.kind == Instruction::kStore) {
        access(i, active);
      } else if (i.kind == Instruction::kTrap) {
        if (active) throw std::runtime_error("an assertion fails");
      } else {
        bool branches = i.kind == Instruction::kBranch;
        int target = branches ? i.number : i.kind == Instruction::kExit ? kEnd : place;
        each(lanes, [&](int lane) { next_[lane] = active >> lane & 1 ? target : place + 1; });
        return branches ? 0 : active;
      }
    }
    each(lanes, [&](int lane) { next_[lane] = place; });
    return 0;
  }

  // The first operand is the address, and the others are the values.
  void access(const Instruction& i, u32 lanes) {
    bool writes = i.kind == Instruction::kStore;
    u32 count = i.operands.size() - 1, loads = 0;
    u64 addresses[kLanes];
    each(lanes, [&](int lane) {
      u64 address = registers_[i.operands[0]][lane] + i.number;
      address = (i.space == kShared ? u32(address) : address) | i.space << kSpaceShift;
      char* data;
      try {
        data = memory_.at(address, count * i.bytes, writes, first_thread_ + lane);
      } catch (const std::runtime_error& fault) {
        throw std::runtime_error(fault.what() + (", at line " + std::to_string(i.line)));
      }
      for (u32 k = 0; k < count; ++k, data += i.bytes) {
        u64& value = registers_[i.operands[1 + k]][lane];
        if (writes) std::memcpy(data, &value, i.bytes);
        else value = 0, std::memcpy(&value, data, i.bytes);
      }
      if (!writes && address >> kSpaceShift == kGlobal) addresses[loads++] = address;
    });
    std::sort(addresses, addresses + loads);
    u64* end = std::unique(addresses, addresses + loads);
    counts_.fewest_sectors += ((end - addresses) * count * i.bytes + 31) / 32;
    auto same_sector = [](u64 a, u64 b) { return a / 32 == b / 32; };
    counts_.sectors += std::unique(addresses, end, same_sector) - addresses;
  }

  template <class Visit>
  static void each(u32 lanes, Visit visit) {
    for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
  }

  const Program& program_;
  Memory& memory_;
  Counts& counts_;
  int first_thread_;
  std::unique_ptr<Register[]> registers_;
  int next_[kLanes];  // each lane's next instruction
};

// Runs the blocks from `first` on. They go backwards, so a kernel that counts on their order fails.
inline Counts launch(const Program& program, u64 first, u64 blocks, u32 threads, u32 shared,
                     const char* parameter, const std::vector<Region>& tensors) {
  Counts counts{};
  Memory memory(tensors, program.shared_bytes + shared, program.local_bytes,
                {parameter, program.parameter_bytes}, program.tables, threads);
  std::vector<Warp> warps;
  for (u32 thread = 0; thread < threads; thread += kLanes)
    warps.emplace_back(program, memory, counts, thread, blocks);
  for (u64 block = blocks; block-- > first;) {
    memory.begin_block();
    for (Warp& warp : warps) warp.begin(block);
    for (int place = 0; place != Warp::kEnd; memory.barrier()) {
      place = warps.back().run();
      for (size_t i = 0; i + 1 < warps.size(); ++i) {
        if (warps[i].run() != place)
          throw std::runtime_error("only some of a block's warps come to a barrier");
      }
      if (place == Warp::kEnd || program.code[place].kind != Instruction::kAny) continue;
      const std::vector<int>& operands = program.code[place].operands;
      bool any = false;
      for (Warp& warp : warps) any |= std::count(warp.lanes_of(operands[1]), warp.lanes_of(operands[1]) + kLanes, 1);
      for (Warp& warp : warps) std::fill_n(warp.lanes_of(operands[0]), kLanes, any);
    }
  }
  return counts;
}
