"""Several stages in one worker: `fused_work` makes their calls, and its `step_page` shows which it is in."""
