-- A name's waiters, and passing the name on to those at the front.
--
-- Entries under "q" are in ticket order. Those under "p" go before them: holders that lack
-- this node, and tries that have split the nodes with younger ones.

local state, values, dates = require('state'), require('value'), require('dates')
local crowd, seats, names = require('crowd'), require('seats'), require('names')

local sub, time, ticketOf = string.sub, values.time, values.ticketOf

local ENTRY_LIFE = LAYOUT.ENTRY_LIFE
local HAND_OFF_COST = 5
local UNDOUBTED = 15000 -- For how many ms a long entry is believed.
local LEAST_WALK = 3 -- Entries that an operation may read when the budget is spent.

local queue = {}

local beats, listeners = {}, {} -- By client.

local function joinedAt(member) return tonumber(sub(member, LAYOUT.ENTRY_NODE, LAYOUT.ENTRY_NODE_END)) end
local function expiryOf(member) return tonumber(sub(member, LAYOUT.ENTRY_EXPIRY, LAYOUT.ENTRY_EXPIRY_END)) end
local function isLong(member) return expiryOf(member) > joinedAt(member) + LAYOUT.LONG_ENTRY end

-- An entry lives for a few seconds by itself, and then until its expiry while its client sends heartbeats.
-- One that a snapshot or a replica has brought may be of a call that has ended. No guard outlasts a long one.
local function isLive(name, member, owner)
  if sub(member, LAYOUT.ENTRY_MARK, LAYOUT.ENTRY_MARK) ~= state.mark and (state.called or isLong(member)) then
    return false
  elseif name.now - joinedAt(member) <= ENTRY_LIFE then
    return true
  end
  local client = values.clientOf(owner)
  beats[client] = beats[client] or dates.noted('b' .. client) or 0
  return beats[client] > 0 and expiryOf(member) >= name.now
end

-- Reports whether the owner's client is subscribed. PUBLISH's own count would include
-- everybody who subscribes to a pattern.
local function listens(owner)
  local client = values.clientOf(owner)
  if listeners[client] == nil then
    local reply = redis.pcall('PUBSUB', 'NUMSUB', state.key .. ':' .. client)
    listeners[client] = not reply.err and reply[2] > 0
  end
  return listeners[client]
end

-- Calls visit with each live waiter in order, until that returns something, which walk returns too.
-- Under "q" it goes only to those older than `before`, and with `after` only to those after that owner.
-- It removes dead entries. If the budget runs out it returns nil, and the last owner that it has read.
function queue.walk(name, before, after, visit)
  local walked = 0
  for letter in string.gmatch(after and 'q' or 'pq', '.') do
    local from, size = after and after ~= '' and after .. '~' or '', 3
    repeat
      local limit = size
      local page = crowd.between(name, letter, from, letter == 'q' and before or '~', values.digits(limit))
      if not page[1] and not before then
        crowd.doubt(name, letter)
      end
      for _, member in ipairs(page) do
        if not state.spend(1) and walked >= LEAST_WALK then
          return nil, sub(from, 1, -2)
        end
        local owner = sub(member, LAYOUT.MEMBER, LAYOUT.ENTRY_OWNER_END)
        walked, from = walked + 1, owner .. '~'
        if isLive(name, member, owner) then
          local value = sub(member, LAYOUT.ENTRY_VALUE)
          local result = visit({member = member, letter = letter, owner = owner, value = value, kind = values.kindOf(value)})
          if result then
            return result
          end
        else
          crowd.remove(member)
          crowd.doubt(name, letter)
          name.changed = true
        end
      end
      size = math.min(8 * size, 64)
    until #page < limit
  end
end

-- A long entry may have outlived its call, if it came after its release.
-- So when it is all that keeps a rival out, it is cut short and its waiter must ask again.
local function challenge(name, waiter)
  local member = waiter.member
  if isLong(member) and expiryOf(member) > name.now + ENTRY_LIFE and name.now > joinedAt(member) + UNDOUBTED then
    crowd.remove(member)
    crowd.add(sub(member, 1, LAYOUT.ENTRY_EXPIRY - 1) .. time(name.now + ENTRY_LIFE) .. sub(member, LAYOUT.ENTRY_EXPIRY_END + 1))
    names.tell(name, waiter.owner, 'wake')
  end
end

-- Returns the first waiter that op must let go first. Readers pass readers. A permit passes others while
-- there is room for them too, and need not leave room for one that is kept out by its own, smaller size.
function queue.ahead(name, op)
  local kind = values.kindOf(op.value)
  if not (crowd.has(name, 'q') and (kind ~= 'r' or name.record.writers) or crowd.has(name, 'p')) then
    return nil
  end
  local size, reserved, passed = kind == 's' and values.sizeOf(op.value), 0, nil
  local first, cut = queue.walk(name, ticketOf(op.owner), nil, function(waiter)
    if waiter.owner == op.owner then
      return nil
    elseif waiter.kind ~= kind or not values.SHARED[kind] then
      return waiter
    elseif size and (values.sizeOf(waiter.value) >= size or seats.admits(name, waiter.value, reserved)) then
      reserved = reserved + values.weightOf(waiter.value)
    end
    passed = waiter
    return not seats.admits(name, op.value, reserved) and waiter
  end)
  name.unfinished = name.unfinished or cut and not passed
  if first and first.kind == 'm' then
    challenge(name, first)
  end
  return first or cut and passed
end

-- Returns what a grant says of the others. A permit is told the digest of the holders before it, the lapses so far,
-- and for how long before and after now there is no lapse. A reader is told a ticket that no waiting writer is older than.
function queue.terms(name, value)
  local kind, record, digits = values.kindOf(value), name.record, values.digits
  if kind == 's' then
    local quiet = record.shaken and 0 or math.min(name.soonest - name.now, LAYOUT.SHAKEN_FOR)
    return state.counts and digits(name.digest) .. '/' .. digits(tonumber(record.lapses or '0')) .. '/' .. digits(quiet) or ''
  elseif kind == 'r' and record.writers and not name.firstWriter then
    local writer, cut = queue.walk(name, nil, '', function(waiter) return waiter.kind ~= 'r' and waiter.owner end)
    name.firstWriter, record.writers = ticketOf(writer or cut or ''), (writer or cut) and '1'
  end
  return kind == 'r' and name.firstWriter or ''
end

-- Puts op's attempt in line for life, in place of any other under its ticket.
function queue.join(name, op, letter, life, handed)
  local record, kind = name.record, values.kindOf(op.value)
  if not crowd.has(name, 'q') then
    record.writers, record.largest, record.resume = nil, nil, nil
  end
  name.changed = not crowd.removeStarting(name, letter, ticketOf(op.owner)) or name.changed
  -- Nodes see releases in different orders, so for a permit they agree more often on its own fence than on a releaser's.
  local own = handed and (letter == 'p' or kind == 's' and values.fenceOf(op.value) > require('marks').of(name.bucket))
  crowd.add(crowd.start(name, letter) .. op.owner .. (own and 'o' or handed and 'h' or '-') .. state.mark
    .. time(name.now + life) .. time(op.life) .. time(state.wall) .. time(name.now) .. op.value)
  names.keep(name, life)
  if name.doubted then
    name.doubted[letter] = nil
  end
  record.writers, name.firstWriter = kind ~= 'r' and '1' or record.writers, nil
  record.largest = kind == 's' and math.max(tonumber(record.largest or '0'), values.sizeOf(op.value)) or record.largest
end

-- Takes an attempt, or every attempt under a ticket, out of line, and reports whether it was there.
function queue.leave(name, ownerOrTicket)
  crowd.removeStarting(name, 'p', ownerOrTicket)
  local left = crowd.removeStarting(name, 'q', ownerOrTicket)
  name.changed = name.changed or left
  return left
end

-- Seats a waiter under that fence, which is proven if it is above the floor.
local function handOff(name, waiter, fence, floor)
  local member, value, owner = waiter.member, waiter.value, waiter.owner
  local wall = tonumber(sub(member, LAYOUT.ENTRY_WALL, LAYOUT.ENTRY_WALL_END))
  -- All nodes must give the same time of grant, so that is the caller's clock, and the whole seconds by which the two differ.
  local ahead = wall + name.now - joinedAt(member) - state.wall
  local since, terms = time(state.wall + 1000 * math.floor(ahead / 1000 + 0.5)), queue.terms(name, value)
  local granted = sub(value, 1, LAYOUT.FENCE - 1) .. fence .. ':' .. since .. sub(value, LAYOUT.SINCE_END + 1)
  seats.extend(name, granted, owner, tonumber(sub(member, LAYOUT.ENTRY_TTL, LAYOUT.ENTRY_TTL_END)), nil, wall)
  local mark = names.mark(name, fence)
  floor = floor or mark
  name.unproven = floor >= fence
  -- The message names the node's past, since all databases of a server share its channels.
  local details = table.concat({sub(ARGV[#ARGV - 1], 3), values.fenceOf(value), floor, fence, since, terms}, ' ')
  names.tell(name, owner, 'grant', details, function()
    local seat = seats.find(name, owner)
    if seat then
      seats.remove(name, seat, owner)
      if name.term then -- Watchers must not see it.
        crowd.remove(name.term)
      end
      crowd.add(crowd.start(name, waiter.letter) .. sub(member, LAYOUT.MEMBER))
    end
  end)
  return floor
end

-- A reader or a permit is marked as woken, so that later passes need not wake it again.
local function wake(name, waiter)
  local member = waiter.member
  names.tell(name, waiter.owner, 'wake')
  if values.SHARED[waiter.kind] then
    crowd.remove(member)
    crowd.add(sub(member, 1, LAYOUT.ENTRY_MODE - 1) .. 'w' .. sub(member, LAYOUT.ENTRY_MODE + 1))
  end
end

-- Serves the front of the line, in order, as far as the name has room: by hand-off if there is a
-- fence to hand on, and else by waking. With a ticket, only older waiters count. When the budget
-- runs low the next waiter is woken, and its grant goes on from there.
function queue.pass(name, fence, before)
  if name.lost or not crowd.hasWaiters(name) then
    return
  end
  local served, reserved, floor = nil, 0, nil -- All who are handed the releaser's fence have one floor.
  local full = 0 -- The largest size under which a permit has found no room.
  queue.walk(name, before, nil, function(waiter)
    local owner, shared, size = waiter.owner, values.SHARED[waiter.kind], waiter.kind == 's' and values.sizeOf(waiter.value)
    if served and served ~= waiter.kind then
      return true
    end
    served = waiter.kind
    if size and size <= full or not seats.admits(name, waiter.value, reserved) then
      full = size and name.kind == 's' and math.max(full, size) or math.huge
      -- A waiter further back may give the semaphore a larger size.
      return tonumber(name.record.largest or '0') <= math.max(full, name.used + reserved)
    end
    local mode, last = sub(waiter.member, LAYOUT.ENTRY_MODE, LAYOUT.ENTRY_MODE), shared and state.budget < 2 * HAND_OFF_COST
    -- Its own fence was above the mark when it joined, so it need only be above those who have left since.
    local own, gone = mode == 'o' and values.fenceOf(waiter.value), name.record.gone or ''
    own = own and (waiter.letter == 'p' or own > gone) and own
    if last then
      name.record.resume, name.dirty = ticketOf(owner), true
    end
    local hands = (own or fence) and (mode == 'h' or mode == 'o') and not last and not state.guarded
    if hands and listens(owner) and not seats.find(name, owner) then
      if own then
        handOff(name, waiter, own, waiter.letter == 'q' and gone ~= '' and gone or nil)
      else
        fence = floor and fence or names.fenceFor(name, fence)
        floor = handOff(name, waiter, fence, floor)
      end
      crowd.remove(waiter.member)
      crowd.doubt(name, waiter.letter)
      state.spend(HAND_OFF_COST)
      return not shared
    elseif mode ~= 'w' or last then
      wake(name, waiter)
      state.spend(1)
    end
    reserved = reserved + (size and values.weightOf(waiter.value) or 0)
    return last or not shared
  end)
end

return queue
