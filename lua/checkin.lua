-- What a client does on each node every few seconds while it is in use: it says which
-- node list and guard it has, reads those of others, and sweeps dead holders' records.
-- The verbs that end a first use's trial are here too.

local state, dates = require('state'), require('dates')
local digits = require('value').digits

local call, match, min, max = redis.call, string.match, math.min, math.max
local KNOWN_CLIENTS = 8
local LEFT_FOR = 35000 -- How long a list stays once its clients have left, at most. Their fences are then in the past.

-- The lists in use have two fields, with a line for each in both, in order of arrival:
--   <stamp> <digest of the addresses> <digest of the servers, or -> <the list>
--   <the same stamp> <rank> <used> <used by the wall clock> <clients>
-- The rank is when it first came to this node, whatever the node has lost since. "Used" is when the first of its clients began
-- to lock. Each of those has its id and a comma after a first ","; or there is only "*", once they have been too many.
local function readLists(stored, ranks)
  local lists, at = {}, 1
  for stamp, text in string.gmatch(stored, '(%S+) ([^\n]+)') do
    local date, ranked, rank, used, wall, clients, after = dates.read(stamp), match(ranks, '(%S+) (%d+) (%d+) (%d+) (%S+)()', at)
    at = after or at
    if ranked ~= stamp then -- Its writer told nothing of these.
      rank, used, wall, clients = state.now, 0, 0, '*'
    end
    local left = dates.left(date)
    lists[#lists + 1] = left > 0 and {
      date = date, left = left, rank = min(tonumber(rank), state.now), used = tonumber(used), wall = tonumber(wall),
      clients = clients, text = text,
    } or nil
  end
  return lists
end

local function writeLists(lists, stored, storedRanks)
  local lines, ranks = {}, {}
  for i, l in ipairs(lists) do
    local stamp = dates.stamp(l.date)
    lines[i] = stamp .. ' ' .. l.text
    ranks[i] = table.concat({stamp, digits(l.rank), digits(l.used), digits(l.wall), l.clients}, ' ')
  end
  lines, ranks = table.concat(lines, '\n'), table.concat(ranks, '\n')
  if lines ~= stored or ranks ~= storedRanks then
    call('HSET', state.key, LAYOUT.LISTS, lines, LAYOUT.RANKS, ranks)
  end
end

local function join(ours, ask, life)
  ours.date = dates.cover(dates.lasting(life), ours.date)
  ours.used, ours.wall = min(ours.used, state.now - ask.used), max(min(ours.wall, state.wall - ask.used), 0)
  ours.text = match(ours.text, '^%S+') == ask.addresses and ask.text or ours.text
  if ours.clients ~= '*' and not string.find(ours.clients, ask.client, 1, true) then
    ours.clients = #ours.clients <= KNOWN_CLIENTS * #ask.client and ours.clients .. ask.client or '*'
  end
end

local function leave(ours, ask)
  local first, last = string.find(ours.clients, ask.client, 1, true)
  if first then
    ours.clients = string.sub(ours.clients, 1, first - 1) .. string.sub(ours.clients, last + 1)
    ours.date = ours.clients == ',' and ours.left > LEFT_FOR and dates.lasting(LEFT_FOR) or ours.date
  end
end

-- The details are those of wire.Visit, and op.life is how long our list lasts, or 0 not to write it.
-- Ours is the first with either digest. wire.parseLists reads the reply.
local function checkIn(op)
  state.written = require('must')('HDEL', state.key, '~') -- See state.writeIfFull.
  local d = op.details
  local ask = {text = d[1], client = d[2] .. ',', used = tonumber(d[3]), rank = state.now - tonumber(d[4]), [d[5]] = true}
  ask.addresses, ask.servers = match(ask.text, '^(%S+) (%S+)')
  local stored = call('HMGET', state.key, LAYOUT.LISTS, LAYOUT.PULSE, LAYOUT.RANKS)
  local lists, place = readLists(stored[1] or '', stored[3] or ''), nil
  for i, l in ipairs(lists) do
    local addresses, servers = match(l.text, '^(%S+) (%S+)')
    place = place or (addresses == ask.addresses or servers ~= '-' and servers == ask.servers) and i or nil
  end
  local ours = lists[place or 0] or {used = state.now, wall = state.wall, clients = ',', text = ask.text}
  local rank, outranked = min(ours.rank or ask.rank, ask.rank), false
  local reply = {'lists', digits(state.now), match(stored[2] or '', ' (%d+)') or '0', digits(state.now - rank), ''}
  for i, l in ipairs(lists) do
    local before = not place or i < place
    local senior = l.rank < rank or l.rank == rank and before
    if i ~= place then
      outranked = outranked or senior
      local flags = (before and 'b' or '-') .. (senior and 's' or '-') .. (l.clients == ',' and 'i' or '-')
      local age = max(state.now - l.used, state.wall - l.wall, 0)
      reply[#reply + 1] = table.concat({flags, digits(l.left), digits(age), match(l.text, '^%S+ %S+ (.*)$')}, ' ')
    end
  end
  -- A client must see an older list before it adds to its own, and must not slip in front of one that the node has lost.
  local writes = op.life > 0 and not (ask.unaware and outranked) and not (ask.follows and not lists[1])
  reply[5] = (writes and 'w' or '-') .. (place and ours.clients ~= ',' and 'u' or '-')
  if writes then
    ours.rank, lists[place or #lists + 1] = rank, ours
    join(ours, ask, op.life)
  elseif ask.leaves and place then
    leave(ours, ask)
  end
  writeLists(lists, stored[1] or '', stored[3] or '')
  require('sweep')(op)
  return reply
end

-- The first step of vouching for servers that are all unused; the detail names them.
-- A node takes one such set, and only during a trial of op.life with no guard. Its trial
-- starts again, for the clients that still count on a server outside the set.
local function nominate(op)
  local past, servers = require('past'), op.details[1]
  local node = past.read()
  if node.nominated then
    return node.nominated ~= servers and {'used'} or nil
  elseif not node.unused or state.now - tonumber(node.trial) > op.life or not string.find(servers, node.run, 1, true) then
    return {'used'}
  end
  node.nominated, node.trial, node.trialwall = servers, state.now, state.wall
  state.changed = past.write(node)
end

-- The second step, once every node has taken the first.
local function vouch(op)
  local past = require('past')
  local node = past.read()
  if node.nominated == op.details[1] and not node.vouched then
    node.vouched = '1'
    state.changed = past.write(node)
  end
end

return {[LAYOUT.CHECK_IN] = checkIn, [LAYOUT.NOMINATE] = nominate, [LAYOUT.VOUCH] = vouch}
