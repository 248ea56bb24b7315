#include "link/buffers.h"

#include <sys/mman.h>

struct spare_buffer {
    struct spare_buffer *next;
};

uint8_t *buffers_take(struct buffers *buffers)
{
    struct spare_buffer *buffer = buffers->spares;

    if (buffer)
        buffers->spares = buffer->next;
    else
        buffer =
            mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer != MAP_FAILED)
        return (uint8_t *)buffer;
    error_set("out of memory");
    return NULL;
}

void buffers_give(struct buffers *buffers, uint8_t **buffer)
{
    struct spare_buffer *spare = (void *)*buffer;

    if (!spare)
        return;
    spare->next = buffers->spares;
    buffers->spares = spare;
    *buffer = NULL;
}

void buffers_release(struct buffers *buffers)
{
    while (buffers->spares)
        munmap(buffers_take(buffers), BUFFER_SIZE);
}
