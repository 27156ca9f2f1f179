-- A client stays on the roll for as long as its detached leases may last, so that no roll call ends a guard
-- that protects them. Once such a lease is spent it needs no protection: a resumer has its own place on the roll.
--
-- A client that still runs is told by a message. One that has closed leaves the note "o": a line for each such
-- lease with its end, and one for everything else. Its entry on the roll then lasts as long as the lines that are left.

local state, values, dates = require('state'), require('value'), require('dates')

local ELSE, noteOf = '-', require('notes').owed

local owed = {}

-- Stores the lines, and cuts the client's entry to what they cover. A roll call that is under way still needs its report.
local function keep(client, lines)
  local entries, count, date = require('entries'), 0, dates.lasting(state.guarded and state.guard or 0)
  for line in string.gmatch(lines, '[^\n]+') do
    count = count + 1
    dates.cover(date, dates.read(line))
  end
  if count > 1 then
    redis.call('HSET', state.key, noteOf(client), lines .. dates.stamp(date))
  else
    redis.call('HDEL', state.key, noteOf(client))
  end
  local entry = entries.read(client)
  if entry and entry.joined > 0 and entry.date.node > date.node then
    date.flag = entry.date.flag
    entry.date = date
    entries.write(client, entry)
  end
end

-- The verb, which a client sends after it has left the roll for good. Its life is how long it must stay for everything
-- else. Each detail is an owner, the bucket of its first name, a space and the ms that the lease may last.
function owed.bequeath(op)
  local lines = {ELSE .. ' ' .. dates.stamp(dates.lasting(op.life)) .. '\n'}
  for _, detail in ipairs(op.details) do
    local lease, life = string.match(detail, '^(%S+ )(%d+)$')
    lines[#lines + 1] = lease .. dates.stamp(dates.lasting(tonumber(life))) .. '\n'
  end
  state.writeIfFull()
  keep(values.clientOf(op.owner), table.concat(lines))
end

-- Follows the end of a detached lease. All databases of a server share its channels, so only one that
-- has had the lease, or has its client on the roll, may tell that client.
function owed.settle(name, owner, had)
  local client = values.clientOf(owner)
  local note = redis.call('HMGET', state.key, noteOf(client))[1] or ''
  local at = string.find(note, owner .. name.bucket, 1, true)
  if at then
    keep(client, string.sub(note, 1, at - 1) .. string.sub(note, string.find(note, '\n', at, true) + 1, LAYOUT.STAMP_NODE - 1))
  end
  if had or require('entries').read(client) then
    require('names').tell(name, owner, 'spent')
  end
end

return owed
