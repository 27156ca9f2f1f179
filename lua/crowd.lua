-- A name's part of the partition's sorted set. All scores are 0, and members are found by
-- how they begin: the name's id, and a letter for their sort.
--
-- The name's record lists the letters that are in use, so a name pays only for those.
-- Writes wait until a read needs them, so that many share one command.
--
-- A tool that copies one key at a time can bring the set and the records back from different moments. So a letter
-- is emptied when the record takes it into use. Ids keep up with the clock, so an older hash seldom gives one twice.

local state = require('state')

local call, find, SET = redis.call, string.find, KEYS[2]

local waiting, count, command = {}, 0, nil

local crowd = {}

function crowd.flush()
  local size = count
  count = 0
  if size > 0 then
    call(command, SET, unpack(waiting, 1, size))
  end
end

-- Forgets the writes of operations that have failed.
function crowd.discard() count = 0 end

function crowd.has(name, letter) return find(name.letters, letter, 1, true) ~= nil end

function crowd.hasWaiters(name) return find(name.letters, '[pq]') ~= nil end

-- Removes every member with that letter, whatever the record says.
function crowd.empty(name, letter)
  crowd.flush()
  local start = '(' .. name.record.id .. letter
  call('ZREMRANGEBYLEX', SET, start, start .. '~~')
end

-- Returns what a new member with that letter begins with.
function crowd.start(name, letter)
  if not name.record.id then
    local last = tonumber(call('HMGET', state.key, LAYOUT.LAST_ID)[1] or '0')
    name.record.id = require('value').time(math.max(last + 1, state.now))
    call('HSET', state.key, LAYOUT.LAST_ID, name.record.id)
  end
  if not crowd.has(name, letter) then
    crowd.empty(name, letter)
    name.letters = name.letters .. letter
  end
  name.dirty = true
  return name.record.id .. letter
end

local function write(verb, member)
  if command ~= verb or count > 1000 then -- Lua cannot pass a command many thousands of arguments.
    crowd.flush()
    command = verb
  end
  if verb == 'ZADD' then
    count = count + 1
    waiting[count] = '0'
  end
  count = count + 1
  waiting[count] = member
end

function crowd.add(member) write('ZADD', member) end
function crowd.remove(member) write('ZREM', member) end

-- Returns up to limit members with that letter, of those after `from` and before `to`. Both are without the id and the letter.
function crowd.between(name, letter, from, to, limit)
  if not crowd.has(name, letter) then
    return {}
  end
  crowd.flush()
  local start = '(' .. name.record.id .. letter
  return call('ZRANGEBYLEX', SET, start .. from, start .. to, 'LIMIT', '0', limit)
end

function crowd.last(name, letter)
  crowd.flush()
  local start = '(' .. name.record.id .. letter
  return call('ZREVRANGEBYLEX', SET, start .. '~', start, 'LIMIT', '0', '1')[1]
end

-- Notes that the name may have no more members with that letter.
function crowd.doubt(name, letter)
  name.doubted = name.doubted or {}
  name.doubted[letter] = true
end

-- Removes the members that begin so, and reports whether there were any.
function crowd.removeStarting(name, letter, start)
  if not crowd.has(name, letter) then
    return false
  end
  crowd.flush()
  start = '(' .. name.record.id .. letter .. start
  local removed = call('ZREMRANGEBYLEX', SET, start, start .. '~') > 0
  if removed then
    crowd.doubt(name, letter)
  end
  return removed
end

-- Strikes out the doubted letters that have no members.
function crowd.tidy(name)
  for letter in pairs(name.doubted or {}) do
    if crowd.has(name, letter) and not crowd.between(name, letter, '', '~', '1')[1] then
      name.letters, name.dirty = string.gsub(name.letters, letter, ''), true
    end
  end
  name.doubted = nil
end

return crowd
