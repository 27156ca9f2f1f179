-- A client's heartbeat, which keeps its queue entries alive, and one cheap look at many names that it awaits.
-- The detail has each waiter's arrival and attempt, in the order of the names.
-- The reply lists the place of each one that should ask again, from 0. It is "far" for a lone waiter that is far back.
-- With several details it changes the client's board instead.

local values, dates = require('value'), require('dates')

local sub = string.sub
local LOOK_COST, FRONT = 10, 8

-- A waiter should ask if it is no longer in line, as after a hand-off that went unheard, or if it could be granted.
local function worthAsking(name, owner)
  local entry = require('crowd').between(name, 'q', owner, owner .. '~', '1')[1]
  local op = entry and tonumber(sub(entry, LAYOUT.ENTRY_EXPIRY, LAYOUT.ENTRY_EXPIRY_END)) >= name.now
    and {value = sub(entry, LAYOUT.ENTRY_VALUE), owner = owner, names = {name}}
  return not op or not require('acquire').obstacle(op) or name.unfinished
end

-- Reports that a waiter is in line, and not at the front. It can leave it to those ahead to open the name.
local function isFarBack(key, owner)
  local id = string.match(redis.call('HMGET', KEYS[1], key)[1] or '', '^%*[^|]-id=(%d+)')
  local start = id and '(' .. id .. 'q'
  local line = id and redis.call('ZREVRANGEBYLEX', KEYS[2], start .. owner .. '~', start, 'LIMIT', '0', values.digits(FRONT + 1))
  return line and line[FRONT + 1] and sub(line[1], LAYOUT.MEMBER, LAYOUT.ENTRY_OWNER_END) == owner
    and tonumber(sub(line[1], LAYOUT.ENTRY_EXPIRY, LAYOUT.ENTRY_EXPIRY_END)) >= require('now')
end

return function(op, from, count)
  if op.details[2] then
    return require('board').change(op.details)
  end
  local client, waiters, reply, name = values.clientOf(op.owner), op.details[1], {'changed'}, nil
  dates.note('b' .. client, LAYOUT.ENTRY_LIFE)
  for i, stored in ipairs(waiters ~= '' and redis.call('MGET', unpack(KEYS, from, from + count - 1)) or {}) do
    -- Nobody is granted under another program's key, or another client's exclusive one that shows a crowd.
    -- So there it looks for the entry only as far as the budget goes.
    local kept = stored and (sub(stored, 1, LAYOUT.KIND - 1) ~= LAYOUT.TAG
      or sub(stored, -1) == '+' and not values.SHARED[values.kindOf(stored)]
      and values.clientOf(values.ownerOf(stored)) ~= client)
    if require('state').spend(LOOK_COST) or not kept then
      local waiter = sub(waiters, (i - 1) * LAYOUT.WAITER_LEN + 1, i * LAYOUT.WAITER_LEN)
      local owner = sub(waiter, 1, LAYOUT.ARRIVAL_LEN) .. ':' .. client .. ':' .. sub(waiter, LAYOUT.ARRIVAL_LEN + 1)
      if kept and count == 1 and isFarBack(KEYS[from], owner) then -- Hundreds of clients may each await this one name.
        return {'far'}
      end
      name = name and name.key == KEYS[from + i - 1] and name or op.open(from + i - 1)
      reply[#reply + 1] = worthAsking(name, owner) and values.digits(i - 1) or nil
      op.finish(name)
    end
  end
  return reply[2] and reply or nil
end
