! mpif.h in fixed form: special arguments, strings, indices, callbacks.
      program fixed_form
      implicit none
      include 'mpif.h'
      integer ierr, me, all, total, index, key, length, op
      integer comm, copy, info, requests(2), status(MPI_STATUS_SIZE)
      integer(kind=MPI_ADDRESS_KIND) value, extra
      character*(MPI_MAX_OBJECT_NAME) text
      character*(MPI_MAX_LIBRARY_VERSION_STRING) version
      logical flag
      external add

      call MPI_INIT(ierr)
      call MPI_COMM_RANK(MPI_COMM_WORLD, me, ierr)
      call MPI_COMM_SIZE(MPI_COMM_WORLD, all, ierr)

      total = 1
      call MPI_OP_CREATE(add, .true., op, ierr)
      call MPI_ALLREDUCE(MPI_IN_PLACE, total, 1, MPI_INTEGER, op,
     &                   MPI_COMM_WORLD, ierr)
      if (total .ne. all) error stop 'allreduce'

      requests(1) = MPI_REQUEST_NULL
      call MPI_IRECV(total, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG,
     &               MPI_COMM_WORLD, requests(2), ierr)
      call MPI_SEND(me, 1, MPI_INTEGER, mod(me + 1, all), 7,
     &              MPI_COMM_WORLD, ierr)
      call MPI_WAITANY(2, requests, index, status, ierr)
      if (index .ne. 2 .or. status(MPI_TAG) .ne. 7) error stop 'waitany'
      if (status(MPI_SOURCE) .ne. total) error stop 'source'
      if (requests(2) .ne. MPI_REQUEST_NULL) error stop 'request'
      call MPI_WAITALL(2, requests, MPI_STATUSES_IGNORE, ierr)

      call MPI_COMM_GET_ATTR(MPI_COMM_WORLD, MPI_TAG_UB, value, flag,
     &                       ierr)
      if (.not. flag .or. value .lt. 32767) error stop 'tag limit'
      extra = 0
      call MPI_COMM_CREATE_KEYVAL(MPI_COMM_DUP_FN,
     &                        MPI_COMM_NULL_DELETE_FN, key, extra, ierr)
      call MPI_COMM_DUP(MPI_COMM_WORLD, comm, ierr)
      call MPI_COMM_SET_ATTR(comm, key, 2_8**40, ierr)
      call MPI_COMM_DUP(comm, copy, ierr)
      call MPI_COMM_GET_ATTR(copy, key, value, flag, ierr)
      if (.not. flag .or. value .ne. 2_8**40) error stop 'attribute'

      call MPI_COMM_SET_NAME(comm, ' tea  ', ierr)
      call MPI_COMM_GET_NAME(comm, text, length, ierr)
      if (text .ne. ' tea' .or. length .ne. 4) error stop 'name'
      call MPI_INFO_CREATE(info, ierr)
      call MPI_INFO_SET(info, ' cup ', ' full ', ierr)
      call MPI_INFO_GET(info, 'pot', 10, text, flag, ierr)
      if (flag .or. text .ne. ' tea') error stop 'absent key'
      call MPI_INFO_GET(info, 'cup', 10, text, flag, ierr)
      if (text .ne. 'full') error stop 'info'

      call MPI_COMM_SET_ERRHANDLER(comm, MPI_ERRORS_RETURN, ierr)
      call MPI_SEND(me, 1, MPI_INTEGER, all, 0, comm, ierr)
      call MPI_ERROR_CLASS(ierr, total, length)
      if (total .ne. MPI_ERR_RANK) error stop 'error class'
      call MPI_GET_LIBRARY_VERSION(version, length, ierr)
      if (version(1:7) .ne. 'Ferrule') error stop 'another MPI'
      if (MPI_WTICK() .le. 0) error stop 'tick'
      call MPI_FINALIZE(ierr)
      end

      subroutine add(in, inout, count, datatype)
      implicit none
      include 'mpif.h'
      integer count, datatype, in(count), inout(count)
      if (datatype .ne. MPI_INTEGER) error stop 'datatype'
      inout = in + inout
      end
