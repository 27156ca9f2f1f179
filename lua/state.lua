-- The node as a whole, for one batch.
--
-- The call's last arguments are the record that the connection vetted, and the
-- restart guard in ms, or "0" if no guard can be running.
--
-- The state hash holds the fence mark of each bucket, as digits of a fixed width so
-- that marks compare as strings, and four more fields:
--   record     see vet.lua
--   evicted    evicted_keys when it was last read
--   last       when the node last granted or renewed; kept only if it can evict
--   evictedAt  what `last` was when an eviction was last noticed

local call = redis.call
local NO_MARK = '0000000000000000'

local key, record, guard = KEYS[1], ARGV[#ARGV - 1], ARGV[#ARGV]
local nameCount = (#KEYS - 1) / 2

local state = {
  NO_MARK = NO_MARK,
  key = key,
  record = record,
  nameCount = nameCount,
  -- Whether any side key of this batch may exist. Mostly none does.
  crowded = call('EXISTS', unpack(KEYS, nameCount + 2)) > 0,
  guarded = false,
  vetted = false, -- The record is known to be the vetted one.
  stale = false, -- It is known not to be.
  note = nil, -- {"0", guard left, cause} while a guard runs, or once none can.
}

-- The node's time in ms.
function state.clock()
  local time = call('TIME')
  return tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)
end

local ledger -- Eviction fields that must be written before anything is confirmed.

if guard ~= '0' then
  local stored = call('HMGET', key, 'record', 'evicted', 'evictedAt', 'last')
  if stored[1] ~= record then
    return {stale = true}
  end
  state.vetted = true
  local now = state.clock()
  local since, cause, evicts = string.match(record, '^1 (%d+) (%S+) (%d)')
  since = tonumber(since)
  if evicts == '1' then
    -- Whatever was evicted had been confirmed by `last` at the latest.
    local stats = call('INFO', 'stats')
    local _, label = string.find(stats, '\nevicted_keys:', 1, true)
    local evicted = string.match(string.sub(stats, label + 1, label + 20), '^%d+')
    local evictedAt = evicted == stored[2] and stored[3] or stored[4]
    ledger = {'evicted', evicted, 'evictedAt', evictedAt, 'last', string.format('%.0f', now + 1)}
    if tonumber(evictedAt) > since then
      since, cause = tonumber(evictedAt), 'eviction'
    end
  end
  local left = math.max(since + tonumber(guard) - now, 0)
  state.guarded = left > 0
  if left > 0 or evicts == '0' then
    state.note = {'0', string.format('%.0f', left), cause}
  end
end

-- Raises the mark of each bucket to its fence, in order. Returns the marks as they
-- were just before, and an error's text if the write failed; or nil if the record is stale.
function state.raise(buckets, fences)
  local count = #buckets
  buckets[count + 1] = 'record'
  local marks = call('HMGET', key, unpack(buckets))
  if marks[count + 1] ~= record then
    return nil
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
    local result = redis.pcall('HSET', key, unpack(writes, 1, w))
    if type(result) == 'table' then
      return marks, result.err
    end
    ledger = nil
  end
  return marks
end

return state
