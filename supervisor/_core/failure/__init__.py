"""Cause and consequence, and the words for them.

`blame` ranks the evidence, with help from `logscan` and `peer_errors`, and `wording` says it. The other files keep
secrets out of what is shown, by `masking`.
"""
