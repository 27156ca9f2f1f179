-- The node as a whole, for one batch.
--
-- The call's last arguments are the record that the connection vetted, and how the
-- client takes the node: "guarded", "voting", or "believed" when a key is missing.
--
-- The fields of the state hash:
--   <bucket>         the fence mark, in digits of a fixed width so that marks compare as strings
--   <a side key>     the name's hold record (records.lua)
--   was:<owner>, spent:<owner>   a detached lease that is being, or has been, resumed (locking.lua)
--   alive:<client>   the heartbeat of a client that awaits many names (queue.lua)
--   record, seen, trial, vouch, lifted   what is known of the node's past (vet.lua)
--   lists, swept     the node lists in use, and how far the sweep has come (checkin.lua)
--   evicted, evictedAt, last, unrecorded   see below

local call, format = redis.call, string.format
local NO_MARK = '0000000000000000'

local key, record, mode = KEYS[1], ARGV[#ARGV - 1], ARGV[#ARGV]
local nameCount = (#KEYS - 1) / 2
local time

local state = {
  NO_MARK = NO_MARK,
  key = key,
  record = record,
  nameCount = nameCount,
  wall = tonumber(ARGV[3]), -- The client's wall clock as it sent the batch, in ms.
  guard = tonumber(ARGV[4]),
  guarded = mode == 'guarded',
  believed = mode == 'believed',
  evicts = string.find(record, '^1 %d+ %S+ 1') ~= nil,
  -- Whether any side key of this batch may exist. Mostly none does.
  crowded = call('EXISTS', unpack(KEYS, nameCount + 2)) > 0,
  stale = false, -- The node has turned out not to be as it was vetted.
  changed = false, -- An operation has changed the record, so whatever follows it is stale.
  note = nil,
}

-- The node's time in ms.
function state.clock()
  local clock = call('TIME')
  return tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)
end

-- The same, read once for the batch: later than the sending of any operation in it.
function state.now()
  time = time or state.clock()
  return time
end

-- Clients of format 1 write no hold records. On a node that can evict they rely on
-- these fields, and guard it when its count of evictions changes:
--   evicted    the count at their latest grant
--   last       when the node last granted or renewed; we write it with a leading zero
--   evictedAt  what `last` was when they last noticed an eviction
-- So we keep `last` current for them, and keep their own latest in `unrecorded`. While
-- one of their leases may be valid, the note has our client count evictions too.
local pending = {}
if state.evicts then
  local stored = call('HMGET', key, 'last', 'unrecorded', 'evicted', 'evictedAt')
  local theirs = stored[1] and string.sub(stored[1], 1, 1) ~= '0' and stored[1]
  pending = {'last', format('0%.0f', state.now() + 1), theirs and 'unrecorded' or nil, theirs or nil}
  local age = state.now() - tonumber(theirs or stored[2] or '0')
  if age < state.guard then
    state.note = {'0', stored[3], format('%.0f', age), format('%.0f', state.now() - tonumber(stored[4]))}
  end
end

-- Raises the mark of each of count buckets to its fence, in order, given the marks
-- as they are stored. It leaves in marks what each was just before. The first w
-- entries of writes are more fields and values to set. Returns an error's text if that fails.
function state.raise(count, buckets, fences, marks, writes, w)
  local raised = {}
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
  for i = 1, #pending do
    w = w + 1
    writes[w] = pending[i]
  end
  local result = w > 0 and redis.pcall('HSET', key, unpack(writes, 1, w))
  return type(result) == 'table' and result.err or nil
end

return state
