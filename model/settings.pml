/* What one search covers, and which rule it leaves out. Set any of these with spin -D. */

#ifndef TTL
#define TTL 2 /* In ticks, like GUARD. Two is the least that a renewal can lengthen. */
#endif
#ifndef GUARD
#define GUARD 2
#endif
#ifndef DELAYED
#define DELAYED 1 /* Messages to clients held up at one time: 6 is one on every link. */
#endif
#ifndef RESTARTS
#define RESTARTS true
#endif

/* -DFAULT=name breaks one rule, and the search must then find two holders. */
#define reclaim_trap     1 /* A guarded node's answer starts a deadline. */
#define no_guard         2 /* A restarted node grants at once. */
#define from_arrival     3 /* A hand-off's validity counts from its arrival. */
#define any_attempt      4 /* A grant counts though its attempt was given back. */
#define guarded_hand_off 5 /* A guarded node hands off. */
#define no_cap           6 /* Validity is the TTL even where the guard is shorter. */
#define keep_expiry      7 /* An acquire that finds its own key leaves the expiry alone. */
#ifndef FAULT
#define FAULT 0
#endif

/* -DGOAL=name stops the search at a lease of that kind: see goals.pml. */
#define lease    1
#define spread   2
#define reclaim  3
#define hand_off 4
#ifndef GOAL
#define GOAL 0
#endif
