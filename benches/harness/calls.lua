-- Makes wrk send `echo` calls, each with an id and a message of its own, and count the replies that carry both back.
-- Arguments: the first serial number, and a file of requests with NUL between them. Requests are used in turn, with
-- the serial number in place of each "##########".

local find, match = string.find, string.match
local templates, open, serial = {}, {}, 0
correct, wrong, example = 0, 0, ""

function init(args)
  serial = tonumber(args[1])
  for request in assert(io.open(args[2], "rb")):read("*a"):gmatch("%Z+") do
    templates[#templates + 1] = { match(request, "^(.-)##########(.-)##########(.*)$") }
  end
end

function request()
  serial = serial + 1
  local parts, digits = templates[serial % #templates + 1], tostring(serial)
  open[digits] = true
  return parts[1] .. digits .. parts[2] .. digits .. parts[3]
end

local function digits_after(body, prefix)
  local _, last = find(body, prefix, 1, true)
  return last and body:sub(last + 1, last + 10)
end

function response(status, _, body)
  local digits = digits_after(body, '"id":"w')
  if status == 200 and open[digits] and digits == digits_after(body, '"text":"m') then
    open[digits] = nil
    correct = correct + 1
  else
    wrong, example = wrong + 1, status .. " " .. body:sub(1, 200):gsub("%s", " ")
  end
end

local only_thread

function setup(thread)
  only_thread = thread
end

function done(summary, latency)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  print(only_thread:get("correct"), only_thread:get("wrong") + broken, summary.duration,
    latency:percentile(50), latency:percentile(99), only_thread:get("example"))
end
