"""Makes a fold that adds to its accumulator take linear time, though values are never changed in a language's eyes.

Such a step would copy the accumulator for each element. So it is compiled a second time (`rewriting`), to give the
additions that it would make as data (`additions`). When the step has ended they are made in place, in the containers
that nothing else can see, and in copies of the others (`running`).
"""
