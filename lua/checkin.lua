-- What a client does on each node every few seconds while it is in use: it says which
-- node list and guard it has, reads those of others, and sweeps dead holders' records.
-- The verbs that end a first use's trial are here too.

local state, dates = require('state'), require('dates')
local digits = require('value').digits

local call, match = redis.call, string.match

-- The lists in use have one field, with a line for each, oldest first:
--   <stamp> <digest of the addresses> <digest of the servers, or -> <the list>
-- The detail is ours without the stamp, and op.life how long it lasts, or 0 only to look.
-- Ours is the first with either digest. Reply: {"lists", the node's time, how many
-- are older than ours, then for each of the others what is left of it and the list}.
local function checkIn(op)
  state.written = require('must')('HDEL', state.key, '~') -- See state.writeIfFull.
  local addresses, servers = match(op.details[1], '^(%S+) (%S+)')
  local stored = call('HMGET', state.key, LAYOUT.LISTS)[1] or ''
  local lines, reply, older = {}, {'lists', digits(state.now), ''}, nil
  for line in string.gmatch(stored, '[^\n]+') do
    local stamp, entry = match(line, '^(%S+) (.*)$')
    local date = dates.read(stamp)
    local theirAddresses, theirServers, list = match(entry, '^(%S+) (%S+) (.*)$')
    local left = dates.left(date)
    if left > 0 and not older and (addresses == theirAddresses or servers ~= '-' and servers == theirServers) then
      older = #lines
      if op.life > 0 then
        date, entry = dates.cover(dates.lasting(op.life), date), addresses == theirAddresses and op.details[1] or entry
      end
    elseif left > 0 then
      reply[#reply + 1] = digits(left)
      reply[#reply + 1] = list
    end
    lines[#lines + 1] = left > 0 and dates.stamp(date) .. ' ' .. entry or nil
  end
  reply[3] = digits(older or #lines)
  if not older and op.life > 0 then
    lines[#lines + 1] = dates.stamp(dates.lasting(op.life)) .. ' ' .. op.details[1]
  end
  local updated = table.concat(lines, '\n')
  if updated ~= stored then
    call('HSET', state.key, LAYOUT.LISTS, updated)
  end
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
