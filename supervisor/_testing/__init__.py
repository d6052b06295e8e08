"""`@pytest.mark.ranks`."""
