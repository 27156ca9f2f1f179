-- The roll: the clients that lock on this node. A few of them, the keepers, have copies, which they bring
-- back after the node has lost its data; see call.lua. A client may count on the node for long only
-- once it is remembered, which means that no roll call can end without it. model/README.md has the argument.
--
-- The roll's field has named fields:
--   version     it rises with each change of the names
--   confirmed   the highest version that a remembered client has a copy of
--   keepers     each one's id, and a stamp of how long its copy is fresh
--   lapsed      a stamp that covers all other copies
--   dropped     a stamp of when an entry last ran out
--   least, most the shortest and the longest check-in interval of its clients
--   lag         how far the slowest clock of those copies' clients is behind the node's
--   holds       until when, by the node's clock, an entry has lasted for keys that outlive its client's check-ins
--   copied      "1" once a copy has been given
--   audit, audited   where in the names, and when, dead clients were last looked for
-- The names have a field of their own, which most check-ins do not read. So have their latest changes.

local state, dates, fields, entries = require('state'), require('dates'), require('fields'), require('entries')
local digits = require('value').digits

local call, find, sub = redis.call, string.find, string.sub
local KEEPERS, KEPT_CHANGES, AUDIT_PAGE, AUDIT_EVERY = 5, 32, 256, 1000

local function get(field) return call('HMGET', state.key, field)[1] or '' end

local function wake(client) redis.pcall('PUBLISH', state.key .. ':' .. client, LAYOUT.SUMMONS) end

-- Returns the latest changes, oldest first. Each is "+" and a line of the names, or "-" and a client's id.
local function readChanges()
  local changes = {}
  for line in string.gmatch(get(LAYOUT.CHANGES), '[^\n]*\n') do
    changes[#changes + 1] = line
  end
  return changes
end

-- Stores the names after those changes.
local function change(roll, names, news)
  local changes = readChanges()
  for _, line in ipairs(news) do
    changes[#changes + 1] = line
  end
  roll.version = roll.version + #news
  local latest = table.concat(changes, '', math.max(#changes - KEPT_CHANGES + 1, 1))
  call('HSET', state.key, LAYOUT.NAMES, names, LAYOUT.CHANGES, latest)
end

-- Takes a client off the names, and then adds its line, if one is given.
local function rename(roll, client, line)
  local names, news = get(LAYOUT.NAMES), {}
  local at = find(names, client .. ' ', 1, true)
  if at then
    names, news[1] = sub(names, 1, at - 1) .. sub(names, find(names, '\n', at, true) + 1), '-' .. client .. '\n'
  end
  news[#news + 1] = line and '+' .. line
  change(roll, names .. (line or ''), news)
end

-- Drops the clients whose entries have run out, from one page of the names.
local function audit(roll, life)
  if math.abs(state.now - tonumber(roll.audited or '0')) < AUDIT_EVERY then
    return
  end
  local names, kept, news, notes = get(LAYOUT.NAMES), {}, {}, {}
  local first = roll.audit and (find(names, '\n', tonumber(roll.audit) - 1, true) or #names) + 1 or 1
  local after = first
  for _, name in ipairs(entries.page(names, first, AUDIT_PAGE, life)) do
    local entry = name.entry
    if not entry or dates.left(entry.date) == 0 then
      news[#news + 1], notes[#notes + 1] = '-' .. name.client .. '\n', entries.field(name.client)
    else
      kept[#kept + 1] = name.line
    end
    if entry and entry.date.changed then
      entries.write(name.client, entry)
    end
    after = after + #name.line
  end
  kept = table.concat(kept)
  roll.audit, roll.audited = after <= #names and math.max(first + #kept, 2) or nil, state.now
  if news[1] then
    call('HDEL', state.key, unpack(notes))
    change(roll, sub(names, 1, first - 1) .. kept .. sub(names, after), news)
    roll.dropped = dates.stamp(dates.lasting(0))
  end
end

local function lapse(roll, date)
  local old = roll.lapsed and dates.read(roll.lapsed)
  local lag = date.wall > 0 and date.node - date.wall or 0
  roll.lag = old and old.node > state.now and math.max(tonumber(roll.lag), lag) or lag
  roll.lapsed = dates.stamp(dates.cover(date, old))
end

-- Returns the keepers other than the asker, whether that is one, and how far the slowest clock of anybody who has a copy
-- is behind the node's. A keeper that has been silent for an interval loses its place.
local function otherKeepers(roll, ask)
  local others, isKeeper, lag = {}, false, -math.huge
  for client, stamp in string.gmatch(roll.keepers or '', '(%x+):([^,]+)') do
    local date = dates.read(stamp)
    local left = dates.left(date)
    if client == ask.client then
      isKeeper = true
    elseif left == 0 or date.length - left > ask.interval then
      lapse(roll, date)
    else
      others[#others + 1] = client .. ':' .. dates.stamp(date)
      lag = math.max(lag, date.node - date.wall)
    end
  end
  local lapsed = roll.lapsed and dates.read(roll.lapsed).node > state.now
  return others, isKeeper, lapsed and math.max(lag, tonumber(roll.lag)) or lag
end

-- Reports whether the stamp in a field of the roll, if it has one, has been over for that long.
local function isOver(roll, field, span)
  if not roll[field] or span == 0 then
    return true
  end
  local date = dates.read(roll[field])
  date.node, date.wall, date.length = date.node + span, date.wall + span, date.length + span
  local over = dates.left(date) == 0
  date.node, date.wall, date.length = date.node - span, math.max(date.wall - span, 0), date.length - span
  roll[field] = dates.stamp(date)
  return over
end

-- Takes a remembered client's word that it has a copy of that version, and tells the newcomers in it.
local function confirm(roll, ask)
  local changes = readChanges()
  for i, line in ipairs(changes) do
    local version, client = roll.version - #changes + i, string.match(line, '^%+(%S+)')
    if client and client ~= ask.client and version > roll.confirmed and version <= ask.version then
      wake(client)
    end
  end
  roll.confirmed = ask.version
end

-- Returns "changes" and those since the asker's copy, or else "whole" and the names.
local function copyFor(roll, ask)
  local behind = ask.copyLife == ask.life and roll.version - ask.version
  local changes = behind and behind > 0 and readChanges() or {}
  if behind and behind <= #changes then
    return 'changes', table.concat(changes, '', #changes - behind + 1)
  end
  return 'whole', get(LAYOUT.NAMES)
end

-- Keeps the asker's entry for life, or with none ends it. An entry only grows longer while its client stays.
local function enter(roll, ask, entry, life)
  if life > 0 and entry.joined == 0 then
    rename(roll, ask.client, ask.client .. ' ' .. ask.label .. '\n')
    entry.joined = roll.version
  elseif life == 0 and entry.joined > 0 then
    rename(roll, ask.client)
    entry.joined, entry.remembered = 0, false
  end
  entry.date = dates.cover(dates.lasting(life > 0 and life or state.guard), not ask.leaves and entry.date or nil)
  entry.number, entry.date.flag = ask.number, state.mark
  if life > state.guard + ask.interval then
    roll.holds = math.max(tonumber(roll.holds or '0'), entry.date.node)
  end
end

-- Does what the message of a client asks, and fills in the reply.
local function attend(roll, ask, entry, life, reply)
  local version, keepers, isKeeper, lag = roll.version, otherKeepers(roll, ask)
  if entry.remembered and ask.copyLife == ask.life and ask.version > roll.confirmed then
    confirm(roll, ask)
  end
  enter(roll, ask, entry, life)
  if ask.reports then
    if ask.fresh and not ask.open and not entry.reported then -- Its copy may end the next life's guard too.
      lapse(roll, dates.lasting(state.guard))
    end
    entry.reported = true
    -- A copy that has been given may lack this client, so a standing then comes too late.
    entry.remembered = entry.remembered or ask.standing and not ask.open and not roll.copied and entry.joined > 0
  end
  roll.least = math.min(tonumber(roll.least or '') or ask.interval, ask.interval)
  roll.most = math.max(tonumber(roll.most or '0'), ask.interval)
  local stays = not ask.leaves and entry.joined > 0
  -- The first to be remembered needs all copies to have been stale at its last dial, which may be an interval ago.
  entry.remembered = entry.remembered
    or stays and (entry.joined <= roll.confirmed or ask.seasoned and not keepers[1] and isOver(roll, 'lapsed', ask.interval))
  local remembered, hasPlace = stays and entry.remembered, isKeeper or #keepers < KEEPERS
  if entry.joined > 0 or entry.reported then
    entries.write(ask.client, entry)
  else
    call('HDEL', state.key, entries.field(ask.client))
  end
  local copies = remembered and ask.open and ask.timely and (hasPlace or ask.copyLife ~= '' and ask.copyLife ~= ask.life)
  if copies then
    audit(roll, ask.life)
    -- An entry outlasts its client's standing only by that client's interval.
    copies = isOver(roll, 'dropped', ask.interval - roll.least)
  end
  if copies then
    roll.copied, reply.version, reply.sort, reply.names = '1', digits(roll.version), copyFor(roll, ask)
  end
  for _, keeper in ipairs((roll.version > version or stays and not remembered) and keepers or {}) do -- A message can be lost.
    wake(string.match(keeper, '^%x+'))
  end
  if copies and hasPlace then
    keepers[#keepers + 1] = ask.client .. ':' .. dates.stamp(dates.lasting(state.guard))
  elseif copies or isKeeper and not ask.leaves then
    lapse(roll, dates.lasting(state.guard))
  end
  roll.keepers = keepers[1] and table.concat(keepers, ',') or nil
  reply.remembered, reply.confirm = remembered, copies and roll.version > roll.confirmed
  reply.ahead = lag > -math.huge and digits(state.wall - state.now + lag)
end

-- The details are those of wire.Attendance. One with no client only looks.
return function(op)
  local d = op.details
  local ask = {
    client = d[1], life = d[2], number = tonumber(d[3]), interval = tonumber(d[5]), label = d[6],
    copyLife = d[7], version = tonumber(d[8]), names = d[9], via = d[10], fence = d[11], servers = d[12],
  }
  for flag in string.gmatch(d[4], '%l+') do
    ask[flag] = true
  end
  local stored = call('HMGET', state.key, LAYOUT.ROLL, LAYOUT.BOUNDS, entries.field(ask.client))
  local roll, entry, reply = fields.read(stored[1] or ''), entries.parse(stored[3]), {}
  roll.version, roll.confirmed = tonumber(roll.version or '0'), tonumber(roll.confirmed or '0')
  entry = entry and entry.life == ask.life and entry or {life = ask.life, joined = 0, number = 0}
  if ask.client ~= '' and ask.number >= entry.number then -- An older message has been overtaken.
    state.writeIfFull()
    attend(roll, ask, entry, op.life, reply)
    reply.again = (ask.reports or ask.objects or ask.waited) and require('call')(roll, ask)
    local text = fields.write(roll)
    if text ~= stored[1] then
      call('HSET', state.key, LAYOUT.ROLL, text)
    end
  end
  local flags = (reply.remembered and 'm' or '-') .. (reply.again and 'a' or '-') .. (reply.confirm and 'c' or '-')
    .. (roll.copies and 'u' or '-')
  return {
    'roll', d[3], flags, sub(stored[2] or '0', 1, LAYOUT.FENCE_LEN), ask.open and '' or get(LAYOUT.MISSING),
    reply.ahead or '0', reply.sort or '', reply.version or '0', digits(tonumber(roll.most or '0')), reply.names or '',
  }
end
