-- Boards: what clients say of their waiting calls. A board is one client's posts, and a note that lasts 3 s:
--   <step> <round> <stamp>
-- A node takes a change only if it has had every earlier step, so a board with a live note is whole.
--
-- Each post is in the crowds twice: "~<topic><board><rest>" for its readers, and "~i<board><topic><rest>"
-- for deleting the board. The sweep does that when the note is over.

local state, dates, digits = require('state'), require('dates'), require('value').digits

local call, sub, SET = redis.call, string.sub, KEYS[2]

local TOPIC, BOARD = LAYOUT.TOPIC_LEN, LAYOUT.BOARD_LEN
local DROP_PAGE, LEAST_PAGE, MOST_PAGE = 128, 4, 64

local board = {}

local function fieldOf(id) return LAYOUT.NOTE .. 'd' .. id end

-- Returns the step and the round of a live board. A note of another life may have come back with a snapshot.
local function noteOf(id)
  local text = call('HMGET', state.key, fieldOf(id))[1]
  if text and sub(text, -1) == state.mark and dates.left(dates.read(text)) > 0 then
    return string.match(text, '^(%d+) (%d+) ')
  end
end

local function writeNote(id, step, round, life)
  local date = dates.lasting(life)
  date.flag = state.mark
  call('HSET', state.key, fieldOf(id), step .. ' ' .. round .. ' ' .. dates.stamp(date))
end

-- Appends the two members of a post to a list, each after the score if one is given.
local function append(list, id, topic, rest, score)
  for _, member in ipairs({'~' .. topic .. id .. rest, '~i' .. id .. topic .. rest}) do
    list[#list + 1] = score
    list[#list + 1] = member
  end
end

local function indexOf(id, limit)
  return call('ZRANGEBYLEX', SET, '(~i' .. id, '(~i' .. id .. '~', 'LIMIT', '0', digits(limit))
end

-- Deletes a page of a board's posts, and reports whether that was all.
function board.drop(id)
  if not state.spend(2) then
    return false
  end
  local page, members = indexOf(id, DROP_PAGE), {}
  for _, member in ipairs(page) do
    append(members, id, sub(member, 3 + BOARD, 2 + BOARD + TOPIC), sub(member, 3 + BOARD + TOPIC))
  end
  if page[1] then
    call('ZREM', SET, unpack(members))
  end
  state.spend(#page)
  return #page < DROP_PAGE
end

-- The details are a board to delete, the board to change, the step, the round, and then "+" or "-" and a post.
function board.change(details)
  local retired, id, step, round = unpack(details, 1, 4)
  state.writeIfFull()
  if retired ~= '' and board.drop(retired) then
    call('HDEL', state.key, fieldOf(retired))
  elseif retired ~= '' then
    writeNote(retired, '0', '0', 0)
  end
  if id == '' then
    return nil
  end
  local had = tonumber(noteOf(id) or '0')
  if had >= tonumber(step) then
    return nil
  elseif had ~= step - 1 or had > 0 and not indexOf(id, 1)[1] then -- The crowds may be evicted alone.
    return {'gone'}
  end
  local added, removed = {}, {}
  for i = 5, #details do
    local adds = sub(details[i], 1, 1) == '+'
    append(adds and added or removed, id, sub(details[i], 2, TOPIC + 1), sub(details[i], TOPIC + 2), adds and '0' or nil)
  end
  if had == 0 then -- Whatever fails from here on, the sweep will find the posts.
    writeNote(id, '0', '0', 0)
  end
  if added[1] then
    call('ZADD', SET, unpack(added))
  end
  if removed[1] then
    call('ZREM', SET, unpack(removed))
  end
  writeNote(id, step, round, LAYOUT.ENTRY_LIFE)
end

-- Appends a page of the live posts whose topics begin so, after that member if it is one of
-- them. IsSeated, if given, is asked about the owner in each. It returns the last member if more may follow.
function board.read(reply, topic, after, isSeated)
  local limit, rounds = math.max(math.min(math.floor(state.budget / 2), MOST_PAGE), LEAST_PAGE), {}
  local start = '~' .. topic
  local from = sub(after, 1, #start) == start and after or start
  local page = call('ZRANGEBYLEX', SET, '(' .. from, '(' .. start .. '~', 'LIMIT', '0', digits(limit))
  for _, member in ipairs(page) do
    local id, rest = sub(member, 2 + TOPIC, 1 + TOPIC + BOARD), 2 + TOPIC + BOARD
    if rounds[id] == nil then
      rounds[id] = select(2, noteOf(id)) or false
    end
    if rounds[id] then
      local seated = isSeated and isSeated(sub(member, rest, rest + LAYOUT.OWNER_END - LAYOUT.OWNER))
      reply[#reply + 1] = '~' .. rounds[id] .. (seated and ' s' or ' -') .. sub(member, 2)
    else
      redis.pcall('ZREM', SET, member) -- Its twin is left to the sweep.
    end
  end
  state.spend(2 * #page)
  return #page == limit and page[limit] or nil
end

-- Returns the topic with that letter for a name.
function board.topic(letter, name)
  return letter .. redis.sha1hex(sub(name.key, #state.key - #LAYOUT.STATE_NAME + 1))
end

return board
