-- A name's watchers. What they cost a script does not depend on how many they are.
--
-- Each new exclusive holder is added to a log, which a watcher reads when it looks. A look can also leave an alarm,
-- which sends one message at the next change and is then gone. A change rings only the first alarms, and the looks
-- that follow ring the rest. In the crowd:
--   l  <owner><expiry><number of its last look><the first term that this read><the first that it did not><its alarm's count>
--   t  <number><flags><time><seat>    a term of the log
--   v  <turns><owner>                 an alarm for a change of the holder
--   w  <changes><owner>               an alarm for any change
-- The record's field "watch" has the numbers that FIELDS lists:
--   terms       the number of the next term
--   ends        when the last watcher's entry expires
--   v, w        the turns and the changes. An alarm with a lower number is due
--   aged, agedAt   what terms was at that time. Once an entry's life has passed, nobody needs the terms before it
--   booked      until when the looks so far have used up the name's share of the node

local state, values, crowd, names = require('state'), require('value'), require('crowd'), require('names')

local sub, time, min, max = string.sub, values.time, math.min, math.max

local FIELDS = {'terms', 'ends', 'v', 'w', 'aged', 'agedAt', 'booked'}
local RUNG_BY_CHANGE, RUNG_BY_LOOK = 64, 4
local NEIGHBOURS = '4' -- The entries that a look reads, to remove the dead.
local LEAST_PAGE, TERMS_PER_UNIT = 4, 2
local LISTED_PER_MS, FREE_BURST, LONGEST_REST = 16, 2000, 3000 -- A look books 1 ms, and more for a long listing.
local DIGITS = 13

local watch = {}

local function read(name)
  local numbers, texts = {}, {string.match(name.record.watch or '', string.rep('(%d+),?', #FIELDS))}
  for i, field in ipairs(FIELDS) do
    numbers[field] = tonumber(texts[i] or '0')
  end
  return numbers
end

local function write(name, numbers)
  local texts = {}
  for i, field in ipairs(FIELDS) do
    texts[i] = values.digits(numbers[field])
  end
  name.record.watch, name.dirty = table.concat(texts, ','), true
end

-- Removes the first members before `to`, as far as the budget goes. It returns them, and whether that was all.
local function drop(name, letter, to, most)
  local limit = min(max(math.floor(state.budget), LEAST_PAGE), most or LAYOUT.BUDGET)
  local page = crowd.between(name, letter, '', to, values.digits(limit))
  for _, member in ipairs(page) do
    crowd.remove(member)
  end
  state.spend(#page)
  return page, #page < limit
end

-- Sends the messages of some alarms that are due. One that cannot be sent stays, for a client that may publish.
local function ring(name, numbers, letter, most)
  for _, member in ipairs((drop(name, letter, time(numbers[letter]), most))) do
    crowd.doubt(name, letter)
    local alarm = sub(member, LAYOUT.MEMBER)
    names.tell(name, sub(alarm, DIGITS + 1), 'change', nil, function() crowd.add(crowd.start(name, letter) .. alarm) end)
  end
end

-- Removes what watchers have left, or a part of it, once there is none.
local function clear(name)
  for letter in string.gmatch(name.letters, '[ltvw]') do
    drop(name, letter, '~')
    crowd.doubt(name, letter)
  end
end

-- Returns what the lock key holds of the name's holders, or false if it has none.
function watch.holder(name)
  return not name.missing and name.count > 0 and (name.lone and require('seats').valueOf(name.lone) or name.kind)
end

-- Follows a change. Before is what watch.holder gave before the operation.
function watch.announce(name, before, wasFree)
  local numbers, holder = read(name), watch.holder(name)
  if numbers.ends < name.now then
    return clear(name)
  elseif holder and not values.SHARED[name.kind] and holder ~= before then
    local flags = (wasFree and not state.guarded and 'f' or '-') .. (name.unproven and 'u' or '-')
    crowd.start(name, 't')
    name.term = require('term')(name.record.id, numbers.terms, flags .. time(name.now) .. name.lone)
    numbers.terms = numbers.terms + 1
  end
  for letter in string.gmatch(name.letters, holder and holder == before and 'w' or '[vw]') do
    numbers[letter] = numbers[letter] + 1
    ring(name, numbers, letter, RUNG_BY_CHANGE)
    crowd.doubt(name, letter) -- Its last alarm may have gone with a watcher.
  end
  write(name, numbers)
end

local function numberIn(entry, place)
  local at = LAYOUT.ENTRY_OWNER_END + (place - 1) * DIGITS
  return tonumber(sub(entry, at + 1, at + DIGITS))
end

-- Returns the owner's entry, if it has one, and those near it that have expired. A newcomer
-- looks at the first entries, so that none is out of everybody's reach.
local function find(name, owner)
  local page, dead = crowd.between(name, 'l', owner, '~', NEIGHBOURS), {}
  local own = page[1] and sub(page[1], LAYOUT.MEMBER, LAYOUT.ENTRY_OWNER_END) == owner and page[1]
  for _, entry in ipairs(own and page or crowd.between(name, 'l', '', '~', NEIGHBOURS)) do
    dead[#dead + 1] = entry ~= own and numberIn(entry, 1) < name.now and entry or nil
  end
  return own, dead
end

-- Removes a watcher's entry and its alarm, which may be due.
local function remove(name, entry)
  crowd.remove(entry)
  for letter in string.gmatch(name.letters, '[vw]') do
    crowd.remove(name.record.id .. letter .. sub(entry, -DIGITS) .. sub(entry, LAYOUT.MEMBER, LAYOUT.ENTRY_OWNER_END))
  end
end

-- Stores a look that has read the terms in that span.
local function enter(op, name, numbers, old, from, to)
  for _, entry in ipairs(old) do
    remove(name, entry)
  end
  local letter, record = sub(op.details[2], 1, 1) == 'h' and 'v' or 'w', name.record
  local look = time(tonumber(op.details[1])) .. time(from) .. time(to) .. time(numbers[letter])
  crowd.add(crowd.start(name, 'l') .. op.owner .. time(name.now + op.life) .. look)
  if sub(op.details[2], 2, 2) ~= 's' then
    crowd.add(crowd.start(name, letter) .. time(numbers[letter]) .. op.owner)
    names.tell(name, op.owner, 'echo', op.details[1])
  end
  ring(name, numbers, 'v', RUNG_BY_LOOK)
  ring(name, numbers, 'w', RUNG_BY_LOOK)
  if name.now > numbers.agedAt + op.life and select(2, drop(name, 't', time(numbers.aged))) then
    numbers.aged, numbers.agedAt = numbers.terms, name.now
    crowd.doubt(name, 't')
  end
  if not crowd.hasWaiters(name) then -- What a queue has left would keep the name from fast_watched.lua.
    record.tidy, record.writers, record.largest, record.resume = nil, nil, nil, nil
  end
  numbers.ends = max(numbers.ends, name.now + op.life)
  write(name, numbers)
  names.keep(name, op.life)
end

-- Adds to a listing the terms that the watcher has not read, and how long it should rest.
-- A look that is repeated reads the same again.
function watch.look(op, name, reply)
  local numbers, own, old = read(name), find(name, op.owner)
  local from = own and numberIn(own, (numberIn(own, 2) or 0) < tonumber(op.details[1]) and 4 or 3) or numbers.terms
  local to = min(numbers.terms, from + TERMS_PER_UNIT * max(math.floor(state.budget), LEAST_PAGE))
  local booked = min(max(numbers.booked - name.now, 0) + 1 + math.floor(#reply / LISTED_PER_MS), FREE_BURST + LONGEST_REST)
  numbers.booked = name.now + booked
  reply[#reply + 1] = LAYOUT.LOOK_MARK .. values.digits(max(booked - FREE_BURST, 0)) .. (to < numbers.terms and ' more' or ' -')
  for _, term in ipairs(from < to and crowd.between(name, 't', time(from), time(to), '-1') or {}) do
    reply[#reply + 1] = term
  end
  state.spend((to - from) / TERMS_PER_UNIT)
  old[#old + 1] = own or nil
  pcall(enter, op, name, numbers, old, from, to) -- A node that cannot store it still answers.
end

-- Ends a watch.
function watch.leave(op, name)
  local numbers, own = read(name), find(name, op.owner)
  if not own then
    return
  end
  remove(name, own)
  if not crowd.between(name, 'l', '', '~', '1')[1] then
    numbers.ends = 0
    write(name, numbers)
    clear(name)
  end
end

return watch
