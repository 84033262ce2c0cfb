#include "step.h"

#include <cmath>
#include <string>
#include <unordered_map>

#include "error.h"

namespace clm {
namespace {

void require(bool condition, const char* fault) {
  if (!condition) throw Error("INVALID_PLAN", std::string("The step was refused: ") + fault + ".");
}

bool within(int64_t value, int64_t least, int64_t end) { return value >= least && value < end; }

bool fits(int64_t first, int64_t count, size_t size) {
  return first >= 0 && count >= 0 && first + count <= int64_t(size);
}

void checkTransfers(const Step& step, const Capacity& capacity) {
  for (const Transfer& transfer : step.transfers) {
    require(within(transfer.deviceSlot, 0, transfer.isState ? capacity.states : capacity.pages) &&
                within(transfer.hostSlot, 0, transfer.isState ? capacity.hostStates : capacity.hostPages),
            "a transfer lies outside the pool");
  }
}

void checkMoves(const Step& step, const Config& config, const Capacity& capacity) {
  require(step.moves.size() <= size_t(capacity.pages) * kPageTokens, "there are more moves than slots");
  for (const Move& move : step.moves) {
    const auto onOnePage = [&](int32_t first, int perPage) {
      return first >= 0 && first / perPage < capacity.pages && fits(first % perPage, move.count, perPage);
    };
    require(move.count > 0, "a move is empty");
    require(onOnePage(move.from, kPageTokens) && onOnePage(move.to, kPageTokens),
            "a move lies outside its page or the pool");
    for (int32_t origin : {move.fromOrigin, move.toOrigin}) {
      require(origin == -1 || onOnePage(origin, config.originsPerPage()),
              "a move's origin lies outside its page or the pool");
    }
    require(within(move.shift, -config.maxPositions, config.maxPositions),
            "a move's shift is longer than a context");
  }
}

void checkSegments(const Step& step, const Config& config, const Capacity& capacity) {
  require(step.tokens.size() <= size_t(capacity.rows), "there are too many rows");
  require(step.tables.size() <= size_t(capacity.tableEntries), "the page tables are too long");
  for (int32_t token : step.tokens) {
    require(within(token, -capacity.lanes, config.vocabSize), "a token id is out of range");
  }
  for (int32_t page : step.tables) require(within(page, 0, capacity.pages), "a page is outside the pool");

  int64_t rows = 0, saves = 0;
  for (const Segment& segment : step.segments) {
    require(segment.firstRow == rows && segment.rows > 0, "the segments do not take the rows in order");
    require(segment.firstSave == saves && segment.saves >= 0, "the segments do not take the saves in order");
    rows += segment.rows;
    saves += segment.saves;
    require(fits(segment.position, segment.rows, config.maxPositions), "a position is out of range");
    const int pages = (segment.position + segment.rows + kPageTokens - 1) / kPageTokens;
    require(fits(segment.table, pages, step.tables.size()), "a segment lies outside the page tables");
    require(within(segment.state, -1, capacity.states), "a state is outside the pool");
  }
  require(rows == int64_t(step.tokens.size()), "the segments do not cover the rows");
  require(saves == int64_t(step.saves.size()), "the segments do not cover the saves");
}

void checkSaves(const Step& step, const Capacity& capacity) {
  struct Writer {
    const Segment* segment;
    int32_t row;
  };
  std::unordered_map<int32_t, Writer> writers;
  for (const Segment& segment : step.segments) {
    int32_t previous = segment.firstRow;
    for (int i = 0; i < segment.saves; ++i) {
      const Save& save = step.saves[segment.firstSave + i];
      require(within(save.row, previous, segment.firstRow + segment.rows), "a save is outside its segment");
      require(within(save.slot, 0, capacity.states), "a save is outside the pool");
      require(writers.insert({save.slot, {&segment, save.row}}).second, "a state is saved twice");
      previous = save.row;
    }
  }
  for (const Segment& segment : step.segments) {
    const auto found = writers.find(segment.state);
    if (found == writers.end()) continue;
    require(found->second.segment == &segment && found->second.row == segment.firstRow + segment.rows - 1,
            "a state is overwritten while it is read");
  }
}

void checkSamples(const Step& step, const Config& config, const Capacity& capacity) {
  for (int32_t token : step.seen) require(within(token, 0, config.vocabSize), "a seen id is out of range");
  std::vector<bool> taken(capacity.lanes);
  for (const Sample& sample : step.samples) {
    require(within(sample.row, 0, step.tokens.size()), "a sample's row is out of range");
    require(within(sample.lane, 0, capacity.lanes) && !taken[sample.lane], "a lane is missing or taken");
    taken[sample.lane] = true;
    require(sample.topK >= 0 && sample.temperature >= 0 && std::isfinite(sample.temperature) &&
                sample.topP > 0 && sample.topP <= 1 && std::isfinite(sample.presencePenalty),
            "a sampling setting is out of range");
    require(within(sample.banned, -1, config.vocabSize), "a banned id is out of range");
    require(within(sample.topLogprobs, -1, kMaxTopLogprobs + 1) && sample.topLogprobs <= config.vocabSize,
            "too many alternatives are asked for");
    require(sample.seenCount == -1 || fits(sample.firstSeen, sample.seenCount, step.seen.size()),
            "a sample lies outside the seen ids");
  }
}

}  // namespace

void checkStep(const Step& step, const Config& config, const Capacity& capacity) {
  checkTransfers(step, capacity);
  checkMoves(step, config, capacity);
  checkSegments(step, config, capacity);
  checkSaves(step, capacity);
  checkSamples(step, config, capacity);
}

}  // namespace clm
