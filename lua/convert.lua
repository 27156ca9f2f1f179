-- One short step of converting a node from format 1 to format 2; docs/protocol.md describes both
-- the steps and format 1. The field `record` says how far the work has come, so any client can go on.
--
-- KEYS   the state hash, the crowds, and then a lock key and its side key for each name to convert
-- ARGV   the record in the last reply or "", the wall clock, the guard, the number in the last
--        reply, the run_id, the trace, and "" for state.lua
-- Reply: the record, and a number: the ms left to wait, a cursor, or how many of the names are done

local state, values, dates, must = require('state'), require('value'), require('dates'), require('must')
local names, seats, fields = require('names'), require('seats'), require('fields')

local call, match, sub, max = redis.call, string.match, string.sub, math.max
local hash, now = state.key, state.now

local DATE_LEN, OWNER_LEN, SLOT_LEN, PAGE = 37, 54, 5, 32
local VALUE = '^rl1:([xmrse]):(' .. string.rep('[%x:]', OWNER_LEN) .. '):(' .. string.rep('%d', 16) .. '):(.*)$'
local NODE_FIELDS = {'record', 'seen', 'trial', 'vouch', 'lifted', 'lists', 'swept', 'evicted', 'evictedAt', 'last', 'unrecorded'}

-- Reads the date that text begins with. In format 1 that is a stamp without an expiry and a flag.
local function dateOf(text) return dates.read(sub(text, 1, DATE_LEN) .. sub(text, 1, 13) .. '-') end

local function forgot(node, at, cause)
  if at > tonumber(node.since) or at == tonumber(node.since) and node.cause == 'restart' then
    node.since, node.cause, node.wall = at, cause, nil
  end
end

-- Returns the node's past in format 2, with three more fields for finish.
local function nodeOf(old)
  local since, cause, evicts, run, promotion, id = match(old.record, '^1 (%d+) (%S+) (%d) (%S+) (%S+) (%S+)$')
  local seen, wall, swaps = match(old.seen or '', '^(%d+) (%S+) (%S+)$')
  local trial, trialWall, unused = match(old.trial or '', '^(%d+) (%d+) (%d)$')
  local vouched, nominated = match(old.vouch or '', '^(%d) (%S+)$')
  local node = {
    since = since, cause = cause, run = run, promotion = promotion ~= '-' and promotion or nil, id = id, swaps = swaps,
    wall = seen == since and tonumber(since) > 1 and wall or nil, lifted = old.lifted, trial = trial, trialwall = trialWall,
    unused = unused == '1' and '1' or nil, nominated = nominated, vouched = vouched == '1' and '1' or nil,
  }
  -- Only the first version has seen this server, and it heeded no trace. Until it
  -- grants, or for good on a node that cannot evict, `last` says when it first looked.
  if not seen and run == ARGV[5] and since ~= '0' and (evicts == '0' or call('HLEN', hash) <= 4) then
    local first = math.min(tonumber(old.last or '0'), now)
    if ARGV[6] ~= '' then
      forgot(node, first, ARGV[6])
    end
    node.trial, node.trialwall = first, max(state.wall - (now - first), 0)
    node.unused = first - tonumber(node.since) >= state.guard and '1' or nil
  end
  if evicts == '1' then
    node.evicted, node.noticed, node.granted = old.evicted, old.evictedAt, match(old.last or '', '^[1-9]%d*') or old.unrecorded
  end
  return node
end

-- Stops the old clients, unless one is listed. Before that it tries the commands that their ACL may lack.
local function begin()
  must('DEL', KEYS[2])
  must('GETRANGE', KEYS[2], '0', '0')
  must('SCAN', '0', 'COUNT', '1')
  must('HSCAN', hash, '0', 'COUNT', '1')
  must('HLEN', hash)
  local old, wait = {}, 0
  for i, text in ipairs(call('HMGET', hash, unpack(NODE_FIELDS))) do
    old[NODE_FIELDS[i]] = text or nil
  end
  local lists = string.gsub(old.lists or '', '[^\n]+', function(line)
    local date = dateOf(line)
    wait = max(wait, dates.left(date))
    return sub(dates.stamp(date), 1, DATE_LEN) .. sub(line, DATE_LEN + 1)
  end)
  if wait > 0 then
    call('HSET', hash, 'lists', lists) -- A date may have started again.
    return old.record, wait
  end
  local node = nodeOf(old)
  call('HSET', hash, 'record', 'converting fields ' .. node.id, LAYOUT.PAST, fields.write(node))
  call('HDEL', hash, unpack(NODE_FIELDS, 2))
  return 'converting fields ' .. node.id, 0
end

-- Moves a page of marks and notes to fields that no name can have. Hold records stay: theirs are reserved.
local function moveFields(record)
  local page, top = call('HSCAN', hash, ARGV[4], 'COUNT', '128'), call('HMGET', hash, LAYOUT.BOUNDS)[1] or ''
  for i = 1, #page[2], 2 do
    local field, text = page[2][i], page[2][i + 1]
    if match(field, '^%x%x%x$') then
      top = text > top and text or top
      call('HSET', hash, '~' .. field, text, LAYOUT.BOUNDS, top)
      call('HDEL', hash, field)
    elseif match(field, '^%l+:[%x:]+$') then
      call('HSET', hash, LAYOUT.NOTE .. field, dates.stamp(dateOf(text)))
      call('HDEL', hash, field)
    end
  end
  record = page[1] == '0' and string.gsub(record, 'fields', 'names', 1) or record
  call('HSET', hash, 'record', record)
  return record, page[1]
end

-- Returns a value in format 2. A memo is a version and a time of grant, or nothing.
local function valueOf(old, weight, memo)
  local kind, owner, fence, label = match(old, VALUE)
  local terms = ''
  memo = #memo > 0 and memo or string.rep('0', 25)
  if kind == 's' then
    local salt = sub(string.gsub(redis.sha1hex(owner), '%a', '') .. string.rep('0', 15), 1, 15)
    local size, rest = match(label, '^%d+:(%d+):(.*)$')
    terms, label = string.format('%05d:%s:%s:', weight, size, salt), rest
  elseif kind == 'e' then
    local length, rest = match(label, '^0*(%d+):(.*)$')
    terms, label = sub(memo, 1, 12) .. ':v' .. length .. ':' .. sub(rest, 1, tonumber(length)), sub(rest, tonumber(length) + 1)
  end
  return LAYOUT.TAG .. table.concat({kind, owner, fence, sub(memo, 13), terms .. 'l' .. #label, label}, ':') .. ';'
end

-- Returns the rest of the side key's first member that begins so.
local function member(name, start)
  local found = call('ZRANGEBYLEX', name.side, '[' .. start, '(' .. start .. '~', 'LIMIT', '0', '1')[1]
  return found and sub(found, #start + 1)
end

-- Seats a holder. Its date and memo are beside its seat, or in the name's hold record, or nowhere.
local function seat(name, old, expiry)
  local owner = values.ownerOf(old)
  local details = sub(name.hold, DATE_LEN + 1, DATE_LEN + OWNER_LEN) == owner
    and sub(name.hold, 1, DATE_LEN) .. ':' .. sub(name.hold, DATE_LEN + OWNER_LEN + 1) or member(name, 'd:' .. owner .. ':')
  local slots, memo = match(sub(details or '', DATE_LEN + 1), '^(%d*):?(%d*)')
  local date = details and dateOf(details) or dates.lasting(max(math.min(expiry - now, state.guard), 0))
  date.expiry, date.flag, name.foreign = expiry, member(name, 'k:' .. owner) and 'e' or '-', false
  seats.put(name, valueOf(old, 1 + #slots / SLOT_LEN, memo), owner, date)
end

local function convertLone(name)
  local owner, life = values.ownerOf(name.value), call('PTTL', name.key)
  seat(name, name.value, now + (life < 0 and state.guard or life))
  local spent = dates.noted('spent:' .. owner) or 0
  if spent > 0 then
    dates.note('u' .. owner .. name.key, spent)
  end
end

-- Converts a seat, a tombstone or a waiter, and reports whether it was one. Seats count only under a marker.
local function convertMember(name, text, marker)
  local letter, owner, expiry, rest = match(text, '^([qt]):(%x+:%x+:%x+):(%d+):?(.*)$')
  local left = letter and tonumber(expiry) - now
  if marker and sub(text, 1, 1) == 'x' then
    expiry, rest = match(member(name, 'o:' .. sub(text, -OWNER_LEN) .. ':'), '^(%d+):(.*)$')
    seat(name, rest, tonumber(expiry))
  elseif letter == 't' and left > 0 then
    dates.note('t' .. owner .. name.key, left)
    name.record.revoked = max(tonumber(name.record.revoked or '0'), now + left)
    names.keep(name, left)
  elseif letter == 'q' and left > 0 and (left <= LAYOUT.ENTRY_LIFE or dates.noted('alive:' .. values.clientOf(owner)) ~= 0) then
    local life, details, old = match(rest, '^%l+:(%d+):(%x+):(.*)$')
    local value = valueOf(old, tonumber(sub(details, 30)) or 1, '') -- The weight follows a bucket and two clocks.
    require('queue').join(name, {owner = owner, value = value, life = tonumber(life)}, 'q', LAYOUT.ENTRY_LIFE, false)
  else
    return false
  end
  return true
end

-- Keeps the name from rivals while a holder that its hold record is for, and that is not there, may count on it.
local function convertLoss(name, marker, lone)
  local who = sub(name.hold, DATE_LEN + 1, DATE_LEN + OWNER_LEN)
  local several = sub(who, 1, 1) == '*'
  local lost = several and #who > 1 and dateOf(sub(who, 3)) or nil
  if not (marker and member(name, several and 'h:' or 'o:' .. who) or lone and values.ownerOf(name.value) == who) then
    lost = dates.cover(dateOf(name.hold), lost)
  end
  if lost and dates.left(lost) > 0 then
    name.record.lost, name.dirty = dates.stamp(lost), true
    dates.cover(name.last, lost)
  end
end

-- Converts a name as far as the budget goes, and reports whether it is done. The side key is used up from its
-- end. So the longest seat comes first and gives the new marker its life, and a seat's other members outlast it.
local function convertName(key, side)
  local name = names.open(key, LAYOUT.BOUNDS) -- No mark is raised, so any bucket will do.
  local marker, lone = match(name.value or '', '^rl[12]:[rs]$'), match(name.value or '', VALUE)
  name.side, name.hold = side, call('HMGET', hash, side)[1] or ''
  if name.hold ~= '' then
    convertLoss(name, marker, lone)
  end
  if lone then
    convertLone(name)
  end
  local page
  repeat
    page = call('ZREVRANGEBYLEX', side, '+', '-', 'LIMIT', '0', values.digits(PAGE))
    for _, text in ipairs(page) do
      state.spend(convertMember(name, text, marker) and 10 or 1)
    end
    call('ZREM', side, '', unpack(page))
  until #page < PAGE or state.budget <= 0
  names.close(name)
  if not (marker and member(name, 'x:')) then
    call('HDEL', hash, side)
  end
  return #page < PAGE
end

-- The first version wrote no hold records, so only the count of evictions shows that a key of its may be gone.
local function finish()
  local node, stats = require('past').read(), redis.pcall('INFO', 'stats')
  local same = type(stats) == 'string' and match(stats, '\nevicted_keys:(%d+)') == node.evicted
  local at = tonumber(same and node.noticed or node.granted or '0')
  if at > 0 then -- However long ago, as other clients may have a longer guard than this one.
    forgot(node, at, 'eviction')
  end
  node.evicted, node.noticed, node.granted = nil, nil, nil
  return require('past').write(node), 0
end

must('HDEL', hash, '~') -- A full server refuses a script's first write, unless it is one like this.
local record, number = call('HMGET', hash, 'record')[1] or '', 0
if ARGV[1] == '' and sub(record, 1, 2) == '1 ' then
  record, number = begin()
elseif not match(record, '^converting ') or ARGV[1] ~= '' and ARGV[1] ~= record then
  return redis.error_reply('STALE another client has gone on with the conversion')
elseif match(record, '^converting fields') then
  record, number = moveFields(record)
elseif #KEYS > 2 then
  while 2 * number + 2 < #KEYS and state.spend(20) and convertName(KEYS[2 * number + 3], KEYS[2 * number + 4]) do
    number = number + 1
  end
elseif ARGV[1] ~= '' then
  record, number = finish()
end
return {record, type(number) == 'number' and values.digits(number) or number}
