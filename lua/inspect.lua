-- The verbs that read a name. A large crowd comes in pages: first its seats and then its
-- waiters, both in order of owner, and then the counts of other callers.
-- A reply says where the next page begins, if there is one.

local state, values, crowd = require('state'), require('value'), require('crowd')

local sub, digits = string.sub, values.digits

local PER_UNIT, LEAST_PAGE = 2, 16 -- Seats.

-- Returns the seats after that owner, and the last owner if more may follow.
local function seatsAfter(name, owner)
  if name.lone or name.missing or name.count == 0 then
    return {not name.missing and name.lone and values.ownerOf(name.lone) > owner and name.lone or nil}
  end
  local limit = math.max(math.floor(state.budget * PER_UNIT), LEAST_PAGE)
  local after = owner ~= '' and LAYOUT.TAG .. name.kind .. ':' .. owner .. '~' or ''
  local page = crowd.between(name, 'o', after, '~', digits(limit))
  for i, member in ipairs(page) do
    page[i] = sub(member, LAYOUT.MEMBER)
  end
  state.spend(#page / PER_UNIT)
  return page, #page == limit and values.ownerOf(page[limit])
end

local function list(name, from, withWaiters)
  local record, seats, cut = name.record, {}, nil
  local reply = {
    name.foreign and 'foreign' or (name.count > 0 or name.unrecorded) and not name.missing and 'ours' or 'free',
    digits(redis.call('PTTL', name.key)), digits(not name.unfinished and name.lost or 0), digits(name.now),
    digits(tonumber(record.lapses or '0')), record.gone or '0', '', '',
  }
  local fixed = #reply
  if name.unfinished then -- It is not known yet which seats are over, so the same page must be asked for again.
    reply[fixed - 1], cut = from, true
  elseif sub(from, 1, 1) == 'o' then
    seats, cut = seatsAfter(name, sub(from, 2))
    reply[fixed - 1], from = cut and 'o' .. cut or '', 'q'
  end
  if withWaiters and not cut and sub(from, 1, 1) == 'q' and crowd.has(name, 'q') then
    cut = select(2, require('queue').walk(name, nil, from ~= 'q' and sub(from, 2) or '', function(waiter)
      reply[#reply + 1] = waiter.value
    end))
    reply[fixed - 1] = cut and 'q' .. cut or ''
  end
  reply[fixed] = digits(#reply - fixed)
  for _, seat in ipairs(seats) do
    reply[#reply + 1] = seat
  end
  if withWaiters and not cut then
    local board = require('board')
    cut = board.read(reply, board.topic('c', name), sub(from, 2))
    reply[fixed - 1] = cut and 'c' .. cut or ''
  end
  return reply
end

local function inspect(op)
  local page = op.details[1] or 'o'
  if string.find(page, '^[ab]') then
    return require('blockers')(op.names[1], page)
  end
  return list(op.names[1], page, op.verb ~= LAYOUT.COUNT)
end

-- Inspects for a watcher, whose entry then lasts for op.life. With no life it removes the entry.
-- The details are the number of the look, and the flags "h" for holders only and "s" for no message.
local function watch(op)
  local name = op.names[1]
  if op.life == 0 then
    pcall(require('watch').leave, op, name)
    return nil
  end
  local reply = list(name, 'o', sub(op.details[2], 1, 1) ~= 'h')
  require('watch').look(op, name, reply)
  return reply
end

return {[LAYOUT.INSPECT] = inspect, [LAYOUT.COUNT] = inspect, [LAYOUT.WATCH] = watch}
