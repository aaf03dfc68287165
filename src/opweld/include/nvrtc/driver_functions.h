// This header is for host code alone.
#pragma once
