import argparse
import os
import shutil
from pathlib import Path

from support.random_stores import build
from support.random_stores.checking import erase

parser = argparse.ArgumentParser(description="Builds a seed's store in FOLDER/before, and erases from FOLDER/after.")
parser.add_argument("seed", type=int)
parser.add_argument("folder", type=Path)
options = parser.parse_args()
if options.folder.exists():
    parser.error(f"{options.folder} exists; name a new folder")
os.environ["UNTEACH_KEY_FILE"] = str(options.folder / "key")
case = build(options.seed, options.folder / "after")
shutil.copytree(case.folder, options.folder / "before")
request = case.request
print(f"{request.name}, aliases {request.aliases}, user ids {request.user_ids}")
print(erase(case, options.folder / "home"))
