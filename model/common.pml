/* What the models of the trust rules share. Each has two clients, 0 and 1. */

#ifndef FAULT
#define FAULT 0 /* -DFAULT=name breaks one rule. The search must find two holders. */
#endif
#ifndef LIMIT
#define LIMIT 0 /* -DLIMIT=name drops one assumption. The search must find two holders. */
#endif
#ifndef GOAL
#define GOAL 0 /* -DGOAL=name stops the search at a lease that must be possible. */
#endif

#define CLIENTS 2
#define RIVAL   (1 - c)

#define MIN(x, y)     ((x) < (y) -> (x) : (y))
#define MAX(x, y)     ((x) > (y) -> (x) : (y))
#define REDUCE(t, by) t = (t > by -> t - by : 0)
#define COUNT_DOWN(t) REDUCE(t, 1)

bool two_holders, reached;

/* Ends every step. `check` reads the result from the names in these assertions. */
#define JUDGE(first, second) two_holders = (first) && (second); assert(!two_holders); assert(!reached)
