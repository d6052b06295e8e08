"""An image server that no image can take down.

pip install fastapi uvicorn pillow
IMAGES=~/photos uvicorn --app-dir examples/image_server --timeout-graceful-shutdown 5 app:app

curl --data-binary @cat.jpg localhost:8000/thumbnail -o cat.png
curl 'localhost:8000/batches?count=100'
curl localhost:8000/healthz
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import imaging
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from PIL import Image

from supervisor import Pipeline, Pool, ProcessFailed, Stage

IMAGES = Path(os.environ.get("IMAGES", "."))
MAX_UPLOAD_BYTES = 20 * 2**20
MAX_QUEUED = 256

pool = Pool(2, initializer=imaging.load_codecs, timeout=30, recycle_above=2**30)
stream_places = asyncio.Semaphore(4)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with pool:
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/thumbnail")
async def thumbnail(request: Request) -> Response:
    if pool.stats().queued >= MAX_QUEUED:
        raise HTTPException(503, "too many images are waiting")
    upload = bytearray()
    async for part in request.stream():
        upload += part
        if len(upload) > MAX_UPLOAD_BYTES:
            raise HTTPException(413, f"an image may have at most {MAX_UPLOAD_BYTES} bytes")
    try:
        return Response(await pool.run(imaging.thumbnail, bytes(upload)), media_type="image/png")
    except (OSError, Image.DecompressionBombError) as error:  # as Pillow raised them, in the worker
        raise HTTPException(422, f"not a usable image: {type(error).__name__}") from error
    except ProcessFailed as error:  # the decoder crashed or hung, and its worker has been replaced
        raise HTTPException(422, "the decoder did not survive this image") from error


async def open_pipeline() -> AsyncIterator[Pipeline]:
    """A dependency's block ends with the request. A generator that a client has walked out on is just left."""
    stages = Stage(imaging.load, workers=2, timeout=30, on_error="skip"), Stage(imaging.to_line, batch=8)
    async with stream_places, Pipeline(*stages) as pipeline:
        yield pipeline


@app.get("/batches")
async def batches(
    pipeline: Annotated[Pipeline, Depends(open_pipeline)], count: Annotated[int, Query(ge=0, le=10**9)] = 64
) -> StreamingResponse:
    lines = pipeline.stream(partial(imaging.list_images, IMAGES, count))
    return StreamingResponse(lines, media_type="application/x-ndjson")


@app.get("/healthz")
async def healthz() -> JSONResponse:
    stats = pool.stats()
    return JSONResponse(asdict(stats), status_code=200 if stats.ready else 503)
