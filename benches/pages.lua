-- For wrk: Atom pages from all over a feed. Its argument is the number of pages.
local pages, index = 1, 0

function init(arguments)
  pages = tonumber(arguments[1])
end

function request()
  index = index + 1
  return wrk.format("GET", "/main/ws/atomfeed/observation/" .. (index * 7919 % pages + 1))
end
