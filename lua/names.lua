-- One name: its lock key and its record, which are read once for all the operations in
-- a row on it, and then written once.
--
-- A key can vanish while its holder still counts on it: it is evicted, deleted by hand, or
-- expired by a clock that stepped. So the record, which has no expiry, says who holds the name.
-- While a holder's date is live and its key is missing, the name is lost: no rival gets it.
--
-- A name is a table:
--   key, field, bucket  its lock key, and the fields of its record and its mark
--   value       what the lock key held, or false; foreign says that it is not ours
--   now         the node's time, or more: it never goes back for this name
--   record      the named fields; letters is one of them (crowd.lua), and last the record's stamp
--   kind, count, used, digest, lone, known   its holders (seats.lua)
--   unrecorded  whether only the key shows them
--   soonest     no seat expires before then
--   missing     whether the key is not that of these holders
--   lost        how many ms are left of a loss, or nil
--   excused     whether eviction or the clock explains the loss, so that holders may write back
--   unfinished  whether seats or waiters whose time is over may be left
--   dirty, moved, changed   whether there is news for the record, for the key, and for watchers
--   term        the member that was last added to its watchers' log
--   outbox      the messages to send once all is stored

local state, values, dates = require('state'), require('value'), require('dates')
local crowd, seats, marks = require('crowd'), require('seats'), require('marks')

local call, sub = redis.call, string.sub
local TIDY_EVERY = 10000

local names = {}

local function readRecord(name, text)
  local last, seen = dates.read(text), nil
  if sub(text, 1, 1) == '*' then
    local bar = string.find(text, '|', 1, true)
    local record = require('fields').read(sub(text, 2, bar - 1))
    name.record, name.letters, name.kind, seen = record, record.letters or '', record.kind, tonumber(record.seen)
    name.count, name.used = tonumber(record.count or '0'), tonumber(record.used or '0')
    name.digest, name.now = tonumber(record.digest or '0'), name.now + tonumber(record.shift or '0')
    text = sub(text, bar + 1, LAYOUT.STAMP_NODE - 1)
  end
  if text ~= '' then
    name.lone, name.kind = text, values.kindOf(text)
    seats.tally(name, text, 1)
  end
  seen = seen or last.node - last.length
  if seen > name.now then -- The node's clock was set back, which would keep a dead holder's key.
    name.record.shift, name.now, name.dirty, name.moved = seen - state.now, seen, true, true
  end
  name.last = last
end

-- Returns what is left of a date in the record, and deletes it if that is nothing.
local function dateLeft(name, field)
  local date = name.record[field] and dates.read(name.record[field])
  local left = date and dates.left(date, name.now) or 0
  if date and (left == 0 or date.changed) then
    name.record[field], name.dirty = left > 0 and dates.stamp(date) or nil, true
  end
  return left
end

-- Brings the holders up to the present.
local function settle(name)
  local record, stored = name.record, name.value and values.stored(name.value)
  local marker = name.value == LAYOUT.TAG .. 'r' or name.value == LAYOUT.TAG .. 's'
  local theirs = name.lone and stored and values.ownerOf(stored) == values.ownerOf(name.lone) or not name.lone and marker
  name.missing = name.count > 0 and not theirs
  local hadHolders = name.count > 0
  local hadCrowd = hadHolders and not name.lone
  local sealed = not hadCrowd or seats.areSealed(name)
  if state.called and hadHolders and sealed and (name.lone and sub(name.lone, -1) or record.screened) ~= state.mark then
    require('stale').free(name)
  end
  if not (sealed and seats.purge(name)) then
    seats.abandon(name)
  end
  name.foreign = name.value and not marker and not (hadHolders and theirs)
  -- A key of ours with no record is all that a loss has left, or is another prefix's. It counts, but only its holder changes it.
  if name.foreign and stored and name.count == 0 then
    local date, life = dates.lasting(0, name.now), call('PTTL', name.key)
    date.expiry = name.now + (life < 0 and state.guard or life)
    name.lone, name.kind, name.foreign, name.unrecorded = stored .. dates.stamp(date), values.kindOf(stored), false, true
    seats.tally(name, name.lone, 1)
  elseif marker and not hadCrowd and name.count == 0 and not record.lost then
    name.lost, name.unrecorded = math.max(call('PTTL', name.key), 1), true
  end
  if record.lost then
    local left = dateLeft(name, 'lost')
    if left == 0 then
      seats.lapse(name, LAYOUT.MAX_PERMITS)
    elseif not state.believed then
      name.lost, name.excused = math.max(left, name.lost or 0), name.excused or state.evicts
    end
  end
  dateLeft(name, 'shaken')
  if crowd.hasWaiters(name) and name.now > tonumber(record.tidy or '0') then -- Dead waiters must not pile up behind a holder.
    require('queue').walk(name, nil, nil, function() end)
    record.tidy, name.dirty = name.now + TIDY_EVERY, true
  end
  if record.revoked and tonumber(record.revoked) < name.now then
    record.revoked, name.dirty = nil, true
  end
end

-- Reads a name. Those of one operation are open together, so all but the first are said to follow.
function names.open(key, bucket, follows)
  local name = { -- A table that has room from the start need not grow.
    key = key, field = (key == 'record' or sub(key, 1, 1) == '~') and LAYOUT.ESCAPE .. key or key, bucket = bucket,
    value = redis.pcall('GET', key), now = state.now, record = {}, letters = '', known = {}, outbox = {},
    soonest = math.huge, count = 0, used = 0, digest = 0, kind = nil, lone = nil, last = nil, dirty = nil, moved = nil,
  }
  if type(name.value) == 'table' then
    if not string.find(name.value.err, 'WRONGTYPE', 1, true) then
      error(name.value.err, 0)
    end
    name.value = 'not a string'
  end
  local stored = call('HMGET', state.key, name.field, bucket, LAYOUT.BOUNDS)
  if not follows then
    marks.begin(stored[3] or '')
    crowd.discard()
  end
  marks.learn(bucket, stored[2])
  if stored[1] then
    readRecord(name, stored[1])
  else
    name.last = dates.lasting(0)
  end
  settle(name)
  return name
end

-- Raises the name's mark to the fence of a new grant, and returns the mark that this must be above.
-- Readers need not rise above each other, so for them that is the mark from when their seats began.
function names.mark(name, fence)
  local previous = marks.of(name.bucket)
  marks.raise(name.bucket, fence, true)
  if name.kind == 'r' and not name.lone then
    name.record.floor = name.record.floor or previous
    return name.record.floor
  end
  return previous
end

-- Returns the fence for a grant. A client's only node need not agree with others, so it can go above its mark.
function names.fenceFor(name, fence)
  return not state.counts and marks.of(name.bucket) >= fence and marks.next(name.bucket) or fence
end

-- Keeps the record from the sweep for at least life, whoever holds the name.
function names.keep(name, life)
  name.record.needed = math.max(tonumber(name.record.needed or '0'), name.now + life)
  name.last.expiry, name.dirty = math.max(name.last.expiry, name.now + life), true
end

-- Returns the text of the record, or nil if there is nothing to keep.
local function recordOf(name)
  local record, seated, lone = name.record, name.count > 0 and not name.lone, not name.unrecorded and name.lone
  if name.count == 0 and not record.shaken then
    record.lapses = nil
  end
  local hasMore = record.lost or record.shaken or record.revoked or lone and (record.lapses or record.shift)
  if name.letters == '' and not hasMore then
    return lone
  end
  record.letters, record.seen, record.kind = name.letters ~= '' and name.letters or nil, name.now, seated and name.kind or nil
  record.count, record.used = seated and name.count or nil, seated and name.used > 0 and name.used or nil
  record.digest = record.used and name.digest
  dates.cover(name.last, record.lost and dates.read(record.lost))
  name.last.flag = (name.kind == 's' or record.shaken or record.lost) and 's' or '-' -- For the sweep.
  return '*' .. require('fields').write(record) .. '|' .. (lone or '') .. dates.stamp(name.last)
end

-- A lone holder's key has its value, and then "+" if the record has more. Several share a marker.
local function saveKey(name, crowded)
  local value = name.lone and seats.valueOf(name.lone) .. (crowded and '+' or '') or name.kind and LAYOUT.TAG .. name.kind
  if name.foreign or name.missing or name.unrecorded or not name.moved and value == name.value then
    return
  elseif value then
    local expiry = name.lone and sub(name.lone, LAYOUT.STAMP_EXPIRY, LAYOUT.STAMP_EXPIRY_END)
      or sub(crowd.last(name, 'x'), LAYOUT.MEMBER, LAYOUT.INDEX_OWNER - 1)
    call('SET', name.key, value, 'PX', values.digits(math.max(tonumber(expiry) - name.now, 1)))
  elseif name.value and not (name.record.lost and #name.value == LAYOUT.KIND) then
    call('DEL', name.key)
  end
  name.value = value
end

-- The key comes last: if that fails the name is lost, which is safe.
local function save(name)
  crowd.tidy(name)
  if name.moved then
    seats.seal(name)
  end
  crowd.flush()
  if name.dirty then
    local text = recordOf(name)
    local writes = marks.changes(text and {name.field, text} or {})
    if writes[1] then
      call('HSET', state.key, unpack(writes))
    end
    if not text then
      call('HDEL', state.key, name.field)
    end
    saveKey(name, text ~= name.lone)
  end
  name.dirty, name.moved = nil, nil
end

-- Has a message sent to the owner's client when the name is closed. Undo, if given, is called if that fails.
function names.tell(name, owner, word, details, undo)
  local channel, text = require('message')(owner, word, name.bucket, details)
  name.outbox[#name.outbox + 1] = {channel, text, undo}
end

-- Stores the name, and then sends its messages: once a grant is out, it must stand.
function names.close(name)
  save(name)
  for _, message in ipairs(name.outbox) do
    if type(redis.pcall('PUBLISH', message[1], message[2])) ~= 'number' and message[3] then
      message[3]()
    end
  end
  name.outbox = {}
  save(name)
end

return names
