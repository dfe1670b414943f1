"""`python -m voxfleet.probe URL`: a health check for images that have no curl."""

import sys
import urllib.request

if __name__ == "__main__":
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(sys.argv[1], timeout=5).close()
    except OSError as error:
        sys.exit(str(error))
