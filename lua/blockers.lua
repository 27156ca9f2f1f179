-- Reading the boards for the search for cycles. The reply is "posts", the next page, the number of seats, their
-- weight, the value of the first waiter that is heard from, and the posts. Its cost does not grow with the crowd.

local values, crowd, seats, board = require('value'), require('crowd'), require('seats'), require('board')

local sub, digits = string.sub, values.digits

-- Every call of a cycle has waited for longer than this. So a waiter that died before the last began is left out.
local HEARD_WITHIN = 1000

-- Returns the value of the first waiter that has just joined, or whose client has just sent a heartbeat.
local function frontOf(name)
  return crowd.has(name, 'q') and require('queue').walk(name, nil, '', function(waiter)
    local joined = tonumber(sub(waiter.member, LAYOUT.ENTRY_NODE, LAYOUT.ENTRY_NODE_END))
    local heard = name.now - joined < HEARD_WITHIN
      or (require('dates').noted('b' .. values.clientOf(waiter.owner)) or 0) > LAYOUT.ENTRY_LIFE - HEARD_WITHIN
    return heard and waiter.value
  end) or ''
end

local function multiOf(value) return 'm' .. redis.sha1hex(values.ticketOf(values.ownerOf(value))) end

-- The waiting calls that carry a lease on the name. A free name is kept by a MultiMutex at the front of its queue.
local function ofName(name, after)
  local front = frontOf(name)
  local inLine = name.count == 0 and not name.foreign and values.kindOf(front) == 'm'
  local topic = inLine and multiOf(front) or name.lone and name.kind == 'm' and multiOf(name.lone) or board.topic('h', name)
  local reply = {'posts', '', digits(name.count), digits(name.used), front}
  local fixed = #reply
  local function isSeated(owner) return name.kind == 's' and seats.find(name, owner) end
  local last = board.read(reply, topic, after, isSeated)
  if inLine and #reply == fixed then -- A call that carries no lease says what it waits for only when it is asked.
    require('names').tell(name, values.ownerOf(front), 'post')
  end
  reply[2] = last and 'b' .. last or ''
  return reply
end

-- All waiting calls. The index of the boards lies between their two sorts of topic.
local function all(after)
  local reply, letter = {'posts', '', '0', '0', ''}, after == '' and 'h' or sub(after, 2, 2)
  local last = board.read(reply, letter, after)
  reply[2] = last and 'a' .. last or letter == 'h' and 'a~m' or ''
  return reply
end

return function(name, page)
  return sub(page, 1, 1) == 'b' and ofName(name, sub(page, 2)) or all(sub(page, 2))
end
