"""The built-in actions, by topic. `declaring.ACTIONS` imports a module when it is needed."""
