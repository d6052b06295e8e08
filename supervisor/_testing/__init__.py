"""`@pytest.mark.ranks`.

Every pytest run loads `plugin`. Only a marked test imports the rest: `in_pytest` launches it, and `in_rank` runs it.
"""
