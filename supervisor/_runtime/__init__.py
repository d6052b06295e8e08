"""The asyncio side: processes, channels, pipelines."""
