-- The batch script is this file and then batch.lua, which takes in the general
-- operations (value, side, seats, holds, queue, locking, admin).
--
-- KEYS[1]          the state hash
-- KEYS[2..n+1]     the lock keys of all operations, in order
-- KEYS[n+2..2n+1]  their side keys, in the same order
-- ARGV[1]          the record that this connection vetted
-- ARGV[2]          the restart guard in ms, or "0" if no guard can be running
-- ARGV[3]          the plan: 20 bytes for each operation, <code><bucket><fence>
-- ARGV[4]          the life in ms of the brief operations
-- then for each operation the owner's value (see value.lua), and if its code is "*":
--   verb     and after a space its parameter, if it has one
--   life     in ms
--   buckets  three hex digits for each of its names
--
-- Every argument costs the server time, so the usual operations, on one name, are
-- brief: "y" for try, "w" for wait, "t" for take, "c" for confirm, "r" for release.
-- The plan's fence is the value's, or for a release the one to hand on.
--
-- Reply: {position, word, ...} for each operation that did not plainly succeed,
-- and {0, guard left, cause} while a guard runs or once none can. All strings.
-- In place of no lists at all it gives 0.
-- The error STALE asks for the node to be vetted again.
--
-- The state hash holds the fence mark of each bucket, as 16 digits so that marks
-- compare as strings, and four more fields:
--   record     see vet.lua
--   evicted    evicted_keys when it was last read
--   last       when the node last granted or renewed; kept only if it can evict
--   evictedAt  what `last` was when an eviction was last noticed

local KEYS, ARGV, unpack = KEYS, ARGV, unpack
local call, try, sub = redis.call, redis.pcall, string.sub
local OWNER_END = 60
local NO_MARK = '0000000000000000'
local STALE = 'STALE the node must be vetted again'

local state, record = KEYS[1], ARGV[1]
local nameCount = (#KEYS - 1) / 2
local replies = {}

-- Whether any side key of this batch may exist. Mostly none does.
local crowded = call('EXISTS', unpack(KEYS, nameCount + 2)) > 0

local guardLeft = 0 -- In ms.
local vetted        -- Whether the record is known to be the vetted one.
local ledger        -- Eviction fields that must be written before anything is confirmed.

local function clock()
  local time = redis.call('TIME')
  return tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)
end

if ARGV[2] ~= '0' then
  local stored = call('HMGET', state, 'record', 'evicted', 'evictedAt', 'last')
  if stored[1] ~= record then
    return redis.error_reply(STALE)
  end
  vetted = true
  local now = clock()
  local since, cause, evicts = string.match(record, '^1 (%d+) (%S+) (%d)')
  since = tonumber(since)
  if evicts == '1' then
    -- Whatever was evicted had been confirmed by `last` at the latest.
    local stats = call('INFO', 'stats')
    local _, label = string.find(stats, '\nevicted_keys:', 1, true)
    local evicted = string.match(sub(stats, label + 1, label + 20), '^%d+')
    local evictedAt = evicted == stored[2] and stored[3] or stored[4]
    ledger = {'evicted', evicted, 'evictedAt', evictedAt, 'last', string.format('%.0f', now + 1)}
    if tonumber(evictedAt) > since then
      since, cause = tonumber(evictedAt), 'eviction'
    end
  end
  guardLeft = math.max(since + tonumber(ARGV[2]) - now, 0)
  if guardLeft > 0 or evicts == '0' then
    replies[1] = {'0', string.format('%.0f', guardLeft), cause}
  end
end

-- Raises the mark of each bucket to its fence, in order. Returns the marks as
-- they were just before, then the record, and an error's text if the write failed.
local function raise(buckets, fences)
  local count = #buckets
  buckets[count + 1] = 'record'
  local marks = call('HMGET', state, unpack(buckets))
  if marks[count + 1] ~= record then
    return marks, marks[count + 1]
  end
  local raised, writes = {}, ledger and {unpack(ledger)} or {0, 0}
  local w = ledger and #ledger or 0
  for i = 1, count do
    local bucket, fence = buckets[i], fences[i]
    local recent = raised[bucket]
    local mark = recent or marks[i] or NO_MARK
    -- The same fence twice is one operation with two names in the bucket.
    marks[i] = recent == fence and NO_MARK or mark
    if mark < fence then
      raised[bucket] = fence
      writes[w + 1], writes[w + 2] = bucket, fence
      w = w + 2
    end
  end
  if w > 0 then
    local result = try('HSET', state, unpack(writes, 1, w))
    if type(result) == 'table' then
      return marks, record, result.err
    end
    ledger = nil
  end
  return marks, record
end
