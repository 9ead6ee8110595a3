"""Multi-talker tracking in the world frame: data association, ids, front-back resolution and target selection."""
