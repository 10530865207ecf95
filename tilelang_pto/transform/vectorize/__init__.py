"""From scalar loops to vector statements: the choice of lanes, masks, and the form of each access."""
