-- The general path: any operation, by its verb. A verb takes an operation, and returns its
-- reply or nothing. An operation is a table:
--   verb, value, life, number, details   as in the call; life is a number, and details a list
--   owner   the value's
--   names   see names.lua

local state = require('state')

local KEYS, ARGV, sub = KEYS, ARGV, string.sub

-- Loading a module costs more than most operations, so each verb loads only its own. A verb
-- that works on its names also says what it does to them, as a full server must still keep, release and read.
local function definitionOf(verb)
  if verb == LAYOUT.RELEASE or verb == LAYOUT.GIVE_BACK or verb == LAYOUT.HOLD then
    return require('release')[verb], 'releases'
  elseif verb == LAYOUT.TAKE or verb == LAYOUT.TRY or verb == LAYOUT.QUEUE or verb == LAYOUT.MOVE then
    return require('acquire')[verb], 'acquires'
  elseif verb == LAYOUT.CONFIRM or verb == LAYOUT.SPREAD then
    return require('renew')[verb], 'keeps'
  elseif verb == LAYOUT.INSPECT or verb == LAYOUT.COUNT or verb == LAYOUT.WATCH then
    return require('inspect')[verb], 'reads'
  elseif verb == LAYOUT.RESUME or verb == LAYOUT.SPEND or verb == LAYOUT.RESTORE or verb == LAYOUT.RESERVE
    or verb == LAYOUT.KEY then
    return require('resume')[verb], 'keeps'
  elseif verb == LAYOUT.REVOKE then
    return require('revoke'), 'keeps'
  end
  return verb == LAYOUT.SWEEP and require('sweep') or verb == LAYOUT.PEEK and require('peek')
    or verb == LAYOUT.ATTEND and require('roll') or verb == LAYOUT.CLOSE and require('close')
    or verb == LAYOUT.BEQUEATH and require('owed').bequeath
    or require('checkin')[verb] or require('admin')[verb]
end

local function open(index, follows)
  local at = (index - 3) * LAYOUT.BUCKET_LEN
  return require('names').open(KEYS[index], sub(ARGV[1], at + 1, at + LAYOUT.BUCKET_LEN), follows)
end

local function isWatched(name) return string.find(name.letters, '[ltvw]') end

-- Stores what opening a name has changed, and tells the watchers.
local function finish(name)
  if name.changed and isWatched(name) then
    require('watch').announce(name, require('watch').holder(name))
  end
  name.changed = nil
  require('names').close(name)
end

-- Runs a verb, and tells the watchers what it has changed.
local function watched(verb, op)
  local watch, before, free = require('watch'), {}, {}
  for i, name in ipairs(op.names) do
    before[i], free[i] = watch.holder(name), name.count == 0 and not name.foreign and not name.lost
  end
  local reply = verb(op)
  for i, name in ipairs(op.names) do
    if name.changed and isWatched(name) then
      watch.announce(name, before[i], free[i])
    end
    name.changed, name.unproven = nil, nil
  end
  return reply
end

-- Performs the operations from ops[first] to ops[last], which have the same names.
local function perform(run, ops, first, last, verb, effect)
  local before = (ops and ops[first] or first) - 1
  local from, details, anyWatched = run.keys + before * run.width + 1, run.details + before * run.detailStep, false
  local op = {verb = run.verb, details = {unpack(ARGV, details, details + run.detailStep - 1)}, names = {}}
  op.open, op.finish = open, finish
  for i = 1, effect and math.max(run.width, 1) or 0 do
    op.names[i] = open(from + i - 1, i > 1)
    anyWatched = anyWatched or isWatched(op.names[i])
  end
  local permits = run.width == 0 and (run.verb == LAYOUT.TAKE or run.verb == LAYOUT.TRY or run.verb == LAYOUT.RELEASE)
    and require('fast_permits')
  local at = first
  while at <= last do
    local i = ops and ops[at] or at
    op.value, op.number = ARGV[run.values + run.places[i]], ARGV[run.number + (i - 1) * run.numberStep]
    op.owner = sub(op.value, LAYOUT.OWNER, LAYOUT.OWNER_END)
    op.life = tonumber(ARGV[run.life + (i - 1) * run.lifeStep])
    local reply
    if anyWatched then
      reply = watched(verb, op)
    else
      reply = verb(op, from, run.width)
    end
    if reply then
      table.insert(reply, 1, tostring(run.done + i))
      table.insert(run.replies, reply)
    end
    at = at + 1
    if permits and at <= last and (at < first + 4 or run.verb ~= LAYOUT.RELEASE) then -- Each try at releases reads them all.
      at = permits(op.names[1], run, at)
    end
  end
  for _, name in ipairs(op.names) do
    if effect == 'reads' then
      pcall(require('names').close, name) -- What it has tidied can wait, if the node cannot write.
    else
      require('names').close(name)
    end
  end
end

-- Performs a run's operations with those numbers, or else all, and returns the state.
return function(run, ops)
  local verb, effect = definitionOf(run.verb)
  if effect == 'keeps' then
    state.writeIfFull()
  end
  local first, count = 1, ops and #ops or run.count
  while first <= count do
    local last = run.width == 0 and count or first
    local ok, failure = pcall(perform, run, ops, first, last, verb, effect)
    for at = first, ok and 0 or last do -- Of two replies to one operation the last counts.
      local text = tostring(type(failure) == 'table' and failure.err or failure)
      table.insert(run.replies, {tostring(run.done + (ops and ops[at] or at)), 'error', text})
      state.stale = state.stale or string.find(text, 'READONLY', 1, true) ~= nil
    end
    first = last + 1
  end
  return state
end
